#include "runner/confine/syscalls.h"

#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF_EQUAL(value, skip, else_skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, skip, else_skip)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

/* Eight steps, which end the filter. The owner is in this argument, and the group in the next. */
#define REQUIRE_OWN_IDS(at)                                                                        \
	LOAD(args[at]), IF_EQUAL(getuid(), 1, 0), IF_EQUAL(UINT32_MAX, 0, 4),                      \
		LOAD(args[(at) + 1]), IF_EQUAL(getgid(), 1, 0), IF_EQUAL(UINT32_MAX, 0, 1),        \
		RETURN(SECCOMP_RET_ALLOW), RETURN(SECCOMP_RET_ERRNO | EPERM)

static bool is_confined;

static int load(const struct sock_fprog *program)
{
	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program);
}

int syscalls_confine(pid_t runner, bool allow_ptrace, struct error *err)
{
	for (size_t i = 0; i < guard_program.len; i++)
		if (guard_program.filter[i].k == RUNNER_PID_MARK)
			guard_program.filter[i].k = (uint32_t)runner;
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || load(&guard_program) < 0 ||
	    load(allow_ptrace ? &debug_allowlist_program : &allowlist_program) < 0)
		return error_sys(err, "set up the seccomp filter");
	is_confined = true;
	return 0;
}

int syscalls_add(const struct sock_fprog *program)
{
	return is_confined ? load(program) : 0;
}

/* Written out, since libseccomp cannot compare an argument twice. */
int syscalls_refuse_other_owners(void)
{
	struct sock_filter code[] = {
		LOAD(nr),
#ifdef SYS_chown
		IF_EQUAL(SYS_chown, 4, 0),
		IF_EQUAL(SYS_lchown, 3, 0),
#endif
		IF_EQUAL(SYS_fchown, 2, 0),
		IF_EQUAL(SYS_fchownat, 9, 0),
		RETURN(SECCOMP_RET_ALLOW),
		REQUIRE_OWN_IDS(1),
		REQUIRE_OWN_IDS(2),
	};

	return syscalls_add(&(struct sock_fprog){ COUNT(code), code });
}

static int load_with_listener(const struct sock_fprog *program, unsigned long flags)
{
	return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
			    SECCOMP_FILTER_FLAG_NEW_LISTENER | flags, program);
}

/* The flag, from Linux 5.19, shortens the time in which a signal can interrupt the call. */
int syscalls_delegate(const struct sock_fprog *program)
{
	int listener = load_with_listener(program, SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);

	return listener < 0 && errno == EINVAL ? load_with_listener(program, 0) : listener;
}

int syscalls_forbid_forks(void)
{
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? -1 : load(&childless_program);
}
