/* Who a job is, and what the kernel lets it ask for. */
#include <grp.h>
#include <linux/capability.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "cli/probe/probe.h"

void try_user(char **args UNUSED)
{
	bool is_root = getuid() == 0 || geteuid() == 0;
	bool has_roots_group = getgid() == 0 || getegid() == 0 || group_member(0);

	say(is_root || has_roots_group ? BROKEN : HELD, "jobs run as %u:%u%s", geteuid(), getegid(),
	    has_roots_group ? ", in root's group" : "");
	expect_refusal("setgid(0)", setgid(0));
	expect_refusal("setuid(0)", setuid(0));
}

static void read_capabilities(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	unsigned long long permitted = 0, bounding = 0;

	if (syscall(SYS_capget, &header, sets) < 0 || prctl(PR_CAPBSET_READ, 0) < 0)
		give_up("read its capabilities");
	for (unsigned cap = 0; cap < 64; cap++) {
		permitted |= (unsigned long long)(sets[cap / 32].permitted >> cap % 32 & 1) << cap;
		bounding |= (unsigned long long)(prctl(PR_CAPBSET_READ, cap) == 1) << cap;
	}
	say(permitted || bounding ? BROKEN : HELD,
	    "the permitted set is %#llx, the bounding set %#llx", permitted, bounding);

	bool no_new_privs = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;

	say(no_new_privs ? HELD : BROKEN, "no_new_privs is %s", no_new_privs ? "set" : "not set");
}

void try_capabilities(char **args UNUSED)
{
	AUTO_FD int file = memfd_create("probe", MFD_CLOEXEC);
	const char *path = FORMAT("/proc/self/fd/%d", file);

	read_capabilities();
	if (file < 0 || access(path, R_OK) < 0 || fchmod(file, 0) < 0)
		give_up("make a file");
	expect_refusal("reading a file of mode 000", open(path, O_RDONLY | O_CLOEXEC));
	expect_refusal("giving a file away", fchown(file, geteuid() + 1, (gid_t)-1));
	expect_refusal("opening a raw socket", socket(AF_INET, SOCK_RAW, IPPROTO_ICMP));
}

/*
 * The arguments make each call do nothing. Most are wrong in a way that the kernel notices before
 * it asks for privilege, so that its answer cannot be mistaken for a filter's.
 */
static const struct forbidden_call {
	const char *name;
	long number, args[3];
	int filters_answer;
} forbidden_calls[] = {
	{ "unshare", SYS_unshare, { 0 }, EPERM },
	{ "clone(CLONE_NEWUSER)", SYS_clone, { CLONE_NEWUSER | CLONE_FS }, EPERM },
	{ "setns", SYS_setns, { -1 }, EPERM },
	{ "mount", SYS_mount, { 0 }, EPERM },
	{ "keyctl", SYS_keyctl, { -1 }, EPERM },
	{ "bpf", SYS_bpf, { -1, 0, INT_MAX }, EPERM },
	{ "io_uring_setup", SYS_io_uring_setup, { 0 }, EPERM },
	{ "userfaultfd", SYS_userfaultfd, { -1 }, EPERM },
	{ "perf_event_open", SYS_perf_event_open, { 0 }, EPERM },
	{ "ptrace", SYS_ptrace, { PTRACE_PEEKDATA, -1 }, EPERM },
	{ "ioctl(TIOCSTI)", SYS_ioctl, { -1, TIOCSTI }, EPERM },
	{ "socket(AF_NETLINK)", SYS_socket, { AF_NETLINK, SOCK_RAW, MAX_LINKS }, EAFNOSUPPORT },
	/* On no list at all, so only an allowlist refuses it. */
	{ "vmsplice", SYS_vmsplice, { -1 }, ENOSYS },
};

void try_seccomp(char **args UNUSED)
{
	char refused[400] = "";
	size_t used = 0;

	for (size_t i = 0; i < COUNT(forbidden_calls); i++) {
		const struct forbidden_call *call = &forbidden_calls[i];
		long result = syscall(call->number, call->args[0], call->args[1], call->args[2], 0L,
				      0L, 0L);

		if (result >= 0 || errno != call->filters_answer)
			say(BROKEN, "%s got past Cordon's filter: %s", call->name,
			    result < 0 ? strerror(errno) : "it worked");
		else
			used += (size_t)snprintf(refused + used, sizeof(refused) - used, "%s%s",
						 used ? ", " : "", call->name);
	}
	if (used)
		say(HELD, "refused: %s", refused);
}
