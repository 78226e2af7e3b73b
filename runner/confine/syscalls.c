/*
 * Three filters stack, and the strictest answer wins: the allowlist of calls, the guard that
 * refuses some of their arguments, and one for each job that freezes its marker. The last cannot be
 * part of the others, since the runner has to set the marker.
 */
#include "runner/confine/syscalls.h"

#include <linux/filter.h>
#include <linux/netlink.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "common/base/filter.h"
#include "common/base/io.h"

#define REFUSE SCMP_ACT_ERRNO(EPERM)

/* From <linux/ioprio.h>, which older kernels do not install. */
enum {
	IOPRIO_PROCESS = 1,
	IOPRIO_GROUP,
	IOPRIO_USER
};

static const char *const allowed[] = {
#include "policy/seccomp/sandbox-allow.def"
	NULL
};
static const char *const denied[] = {
#include "policy/seccomp/sandbox-deny.def"
	NULL
};
static const char *const debugging[] = {
#include "policy/seccomp/sandbox-debug.def"
	NULL
};

static struct sock_filter marker_code[64];
static struct sock_fprog marker_program = { .filter = marker_code };

static void refuse_namespaces(struct filter *guard)
{
	static const uint64_t flags[] = { CLONE_NEWNS,  CLONE_NEWCGROUP, CLONE_NEWUTS,
					  CLONE_NEWIPC, CLONE_NEWUSER,   CLONE_NEWPID,
					  CLONE_NEWNET };

	for (size_t i = 0; i < COUNT(flags); i++)
		filter_rule(guard, REFUSE, clone, ARG_HAS(0, flags[i]));
}

static void refuse_socket_families(struct filter *guard)
{
	const uint32_t unsupported = SCMP_ACT_ERRNO(EAFNOSUPPORT);

	/* These compare all 64 bits, so junk in the high half is refused too. */
	filter_rule(guard, unsupported, socket, SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
	for (uint64_t family = 0; family < AF_NETLINK; family++)
		if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
			filter_rule(guard, unsupported, socket, SCMP_A0(SCMP_CMP_EQ, family));
	filter_rule(guard, unsupported, socket, SCMP_A0(SCMP_CMP_EQ, AF_NETLINK),
		    SCMP_A2(SCMP_CMP_NE, NETLINK_ROUTE));
	filter_rule(guard, unsupported, socketpair, SCMP_A0(SCMP_CMP_NE, AF_UNIX));
}

/* Jobs share the runner's uid, which would let them starve it of descriptors, CPU or disk time. */
static void protect_runner(struct filter *guard, uint64_t pid)
{
	filter_rule(guard, REFUSE, prlimit64, ARG_INT_IS(0, pid));

	filter_rule(guard, REFUSE, setpriority, ARG_INT_IS(0, PRIO_PROCESS), ARG_INT_IS(1, pid));
	filter_rule(guard, REFUSE, setpriority, ARG_INT_IS(0, PRIO_PGRP), ARG_INT_IS(1, pid));
	filter_rule(guard, REFUSE, setpriority, ARG_INT_IS(0, PRIO_USER));

	filter_rule(guard, REFUSE, ioprio_set, ARG_INT_IS(0, IOPRIO_PROCESS), ARG_INT_IS(1, pid));
	filter_rule(guard, REFUSE, ioprio_set, ARG_INT_IS(0, IOPRIO_GROUP), ARG_INT_IS(1, pid));
	filter_rule(guard, REFUSE, ioprio_set, ARG_INT_IS(0, IOPRIO_USER));

	filter_rule(guard, REFUSE, sched_setaffinity, ARG_INT_IS(0, pid));
	filter_rule(guard, REFUSE, sched_setattr, ARG_INT_IS(0, pid));
	filter_rule(guard, REFUSE, sched_setparam, ARG_INT_IS(0, pid));
	filter_rule(guard, REFUSE, sched_setscheduler, ARG_INT_IS(0, pid));
}

/* Compiled once, so that starting a job costs one system call and no libseccomp. */
static int compile_marker_filter(struct error *err)
{
	struct filter filter;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "make a pipe");

	AUTO_FD int reader = ends[0];

	filter_init(&filter, SCMP_ACT_ALLOW);
	filter_rule(&filter, REFUSE, setrlimit, ARG_INT_IS(0, RLIMIT_LOCKS));
	filter_rule(&filter, REFUSE, prlimit64, ARG_INT_IS(1, RLIMIT_LOCKS),
		    SCMP_A2(SCMP_CMP_NE, 0));

	int result = filter_export(&filter, ends[1], err);

	close(ends[1]);
	if (result < 0)
		return -1;

	ssize_t size = read_full(reader, marker_code, sizeof(marker_code));

	if (size <= 0 || size == sizeof(marker_code))
		return error_set(err, ERR_UNAVAILABLE, "the jobs' seccomp filter has a bad size");
	marker_program.len = (unsigned short)((size_t)size / sizeof(marker_code[0]));
	return 0;
}

int syscalls_confine(pid_t runner, bool allow_ptrace, struct error *err)
{
	struct filter guard, allowlist;

	if (compile_marker_filter(err) < 0)
		return -1;

	filter_init(&guard, SCMP_ACT_ALLOW);
	refuse_namespaces(&guard);
	refuse_socket_families(&guard);
	protect_runner(&guard, (uint64_t)runner);
	filter_rule(&guard, REFUSE, ioctl, ARG_INT_IS(1, TIOCSTI));
	filter_rule(&guard, REFUSE, ioctl, ARG_INT_IS(1, TIOCLINUX));
	if (filter_load(&guard, err) < 0)
		return -1;

	filter_init(&allowlist, SCMP_ACT_ERRNO(ENOSYS));
	filter_add_list(&allowlist, SCMP_ACT_ALLOW, allowed);
	filter_add_list(&allowlist, REFUSE, denied);
	filter_add_list(&allowlist, allow_ptrace ? SCMP_ACT_ALLOW : REFUSE, debugging);
	return filter_load(&allowlist, err);
}

int syscalls_freeze_marker(void)
{
	if (!marker_program.len)
		return 0;
	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &marker_program);
}
