#include "runner/confine/syscalls.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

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
