/*
 * Run by the build, to write the seccomp filters as C. Compiling them takes libseccomp
 * longer than all else in a runner's start, and would leave its heap to be copied by every fork.
 *
 * In a sandbox three filters stack, and the strictest answer wins: the allowlist of calls, the
 * guard that refuses some of their arguments, and one for each job that freezes its marker. The
 * last cannot be part of the others, since the runner has to set the marker. A sandbox's disks and
 * writable mounts decide which further ones the runner loads.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/filter.h"
#include "common/filters/programs.h"
#include "common/filters/services.h"

/* The kernel that builds need not be the one that runs. This level has NOTIFY. */
#define API_LEVEL 5

/* A search tree in place of a list. */
#define OPTIMIZE_AS_TREE 2

#define REFUSE SCMP_ACT_ERRNO(EPERM)
#define SKIP SCMP_ACT_ERRNO(0)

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

static void build_guard(struct filter *guard)
{
	filter_init(guard, SCMP_ACT_ALLOW);
	refuse_namespaces(guard);
	refuse_socket_families(guard);
	protect_runner(guard, RUNNER_PID_MARK);
	filter_rule(guard, REFUSE, ioctl, ARG_INT_IS(1, TIOCSTI));
	filter_rule(guard, REFUSE, ioctl, ARG_INT_IS(1, TIOCLINUX));
}

static void build_list(struct filter *list, uint32_t for_debugging)
{
	filter_init(list, SCMP_ACT_ERRNO(ENOSYS));
	seccomp_attr_set(list->context, SCMP_FLTATR_CTL_OPTIMIZE, OPTIMIZE_AS_TREE);
	filter_add_list(list, SCMP_ACT_ALLOW, allowed);
	filter_add_list(list, REFUSE, denied);
	filter_add_list(list, for_debugging, debugging);
}

/* These personalities change only what uname says, and the last asks which is set. */
static void build_allowlist(struct filter *list)
{
	static const uint32_t harmless[] = { PER_LINUX, PER_LINUX32, UNAME26, UNAME26 | PER_LINUX32,
					     UINT32_MAX };

	build_list(list, REFUSE);
	for (size_t i = 0; i < COUNT(harmless); i++)
		filter_rule(list, SCMP_ACT_ALLOW, personality, ARG_INT_IS(0, harmless[i]));
	/* The one that debuggers try gets the plainer errno. */
	filter_rule(list, REFUSE, personality, ARG_INT_IS(0, ADDR_NO_RANDOMIZE));
}

static void build_debug_allowlist(struct filter *list)
{
	build_list(list, SCMP_ACT_ALLOW);
	filter_add(list, SCMP_ACT_ALLOW, SCMP_SYS(personality), NULL, 0);
}

static void freeze_limit(struct filter *filter, uint64_t resource)
{
	filter_init(filter, SCMP_ACT_ALLOW);
	filter_rule(filter, REFUSE, setrlimit, ARG_INT_IS(0, resource));
	filter_rule(filter, REFUSE, prlimit64, ARG_INT_IS(1, resource), SCMP_A2(SCMP_CMP_NE, 0));
}

static void build_marker(struct filter *filter)
{
	freeze_limit(filter, RLIMIT_LOCKS);
}

static void build_gvisor_marker(struct filter *filter)
{
	freeze_limit(filter, RLIMIT_RSS);
}

/* For a call whose mode has S_ISUID or S_ISGID. `flags`, if any, are in the argument before. */
static void match_set_id(struct filter *filter, uint32_t action, const char *name, unsigned mode_at,
			 uint64_t flags)
{
	static const uint64_t bits[] = { S_ISUID, S_ISGID };
	int call = seccomp_syscall_resolve_name(name);

	/* A call that has no number here is not in the allowlist either. */
	for (size_t i = 0; call >= 0 && i < COUNT(bits); i++)
		filter_add(filter, action, call,
			   (const struct scmp_arg_cmp[]){ ARG_HAS(mode_at, bits[i]),
							  ARG_HAS(mode_at - 1, flags) },
			   flags ? 2 : 1);
}

static void match_set_id_chmod(struct filter *filter, uint32_t action)
{
	match_set_id(filter, action, "chmod", 1, 0);
	match_set_id(filter, action, "fchmod", 1, 0);
	match_set_id(filter, action, "fchmodat", 2, 0);
	match_set_id(filter, action, "fchmodat2", 2, 0);
}

/* mkdir drops these bits by itself. openat2 has its mode where no filter can see it. */
static void refuse_set_id_creation(struct filter *filter)
{
	static const uint64_t creating[] = { O_CREAT, O_TMPFILE & ~O_DIRECTORY };

	for (size_t i = 0; i < COUNT(creating); i++) {
		match_set_id(filter, REFUSE, "open", 2, creating[i]);
		match_set_id(filter, REFUSE, "openat", 3, creating[i]);
	}
	match_set_id(filter, REFUSE, "creat", 1, 0);
	match_set_id(filter, REFUSE, "mknod", 1, 0);
	match_set_id(filter, REFUSE, "mknodat", 2, 0);
	filter_add_list(filter, SCMP_ACT_ERRNO(ENOSYS), (const char *[]){ "openat2", NULL });
}

static void build_no_sync(struct filter *filter)
{
	filter_init(filter, SCMP_ACT_ALLOW);
	filter_add(filter, SKIP, SCMP_SYS(sync), NULL, 0);
}

/* With a listener of its own, a job could answer in the runner's place. */
static void build_delegate_sync(struct filter *filter)
{
	filter_init(filter, SCMP_ACT_ALLOW);
	filter_add(filter, SCMP_ACT_NOTIFY, SCMP_SYS(sync), NULL, 0);
	filter_add(filter, SCMP_ACT_NOTIFY, SCMP_SYS(sched_getaffinity), NULL, 0);
	filter_rule(filter, REFUSE, seccomp, ARG_HAS(1, SECCOMP_FILTER_FLAG_NEW_LISTENER));
}

static void build_delegate_modes(struct filter *filter)
{
	build_delegate_sync(filter);
	refuse_set_id_creation(filter);
	match_set_id_chmod(filter, SCMP_ACT_NOTIFY);
}

static void build_refuse_modes(struct filter *filter)
{
	filter_init(filter, SCMP_ACT_ALLOW);
	refuse_set_id_creation(filter);
	match_set_id_chmod(filter, REFUSE);
}

/* For each job in a pod. A process can have only one listener. */
static void build_socket(struct filter *filter)
{
	build_delegate_sync(filter);
	filter_rule(filter, SCMP_ACT_NOTIFY, socket, ARG_INT_IS(0, AF_INET));
	filter_rule(filter, SCMP_ACT_NOTIFY, socket, ARG_INT_IS(0, AF_INET6));
}

static void build_childless(struct filter *filter)
{
	filter_init(filter, SCMP_ACT_ALLOW);
	filter_add_list(filter, SCMP_ACT_ERRNO(ENOSYS),
			(const char *[]){ "fork", "vfork", "clone3", NULL });
	filter_rule(filter, REFUSE, clone, ARG_LACKS(0, CLONE_THREAD));
}

/* With the allowlist, for QEMU. Its parent's death must stay its own. */
static void build_qemu(struct filter *filter)
{
	build_no_sync(filter);
	refuse_namespaces(filter);
	refuse_socket_families(filter);
	refuse_set_id_creation(filter);
	/* Not refused, since 9p ends each mkdir in a setgid directory with such a chmod. */
	match_set_id_chmod(filter, SKIP);
	filter_rule(filter, REFUSE, prctl, ARG_INT_IS(0, PR_SET_PDEATHSIG));
}

/* A filter cannot read an address, but its size rules out most of those of Unix sockets. */
static void delegate_connect(struct filter *filter)
{
	static const uint32_t sizes[] = { sizeof(struct sockaddr_in), sizeof(struct sockaddr_in6),
					  sizeof(struct sockaddr_storage) };

	for (size_t i = 0; i < COUNT(sizes); i++)
		filter_rule(filter, SCMP_ACT_NOTIFY, connect, ARG_INT_IS(2, sizes[i]));
}

static void print_program(const char *name, void (*build)(struct filter *filter))
{
	AUTO_FD int code = memfd_create(name, MFD_CLOEXEC);
	struct sock_filter step;
	struct filter filter;
	struct error error;
	off_t count = 0;

	build(&filter);
	if (strstr(name, "_and_connect"))
		delegate_connect(&filter);
	if (filter_export(&filter, code, &error) < 0)
		errx(1, "%s: %s", name, error.message);
	printf("static struct sock_filter %s_code[] = {\n", name);
	for (; pread(code, &step, sizeof(step), count * (off_t)sizeof(step)) > 0; count++)
		printf("\t{ %#x, %u, %u, %#x },\n", step.code, step.jt, step.jf, step.k);
	printf("};\nconst struct sock_fprog %s_program = { %jd, %s_code };\n", name,
	       (intmax_t)count, name);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(1, "usage: write-filters FILE");
	if (!freopen(argv[1], "w", stdout))
		err(1, "open %s", argv[1]);
	seccomp_api_set(API_LEVEL);
	puts("#include \"common/filters/programs.h\"");
	print_program("guard", build_guard);
	print_program("allowlist", build_allowlist);
	print_program("debug_allowlist", build_debug_allowlist);
	print_program("marker", build_marker);
	print_program("gvisor_marker", build_gvisor_marker);
	print_program("no_sync", build_no_sync);
	print_program("delegate_sync", build_delegate_sync);
	print_program("delegate_modes", build_delegate_modes);
	print_program("refuse_modes", build_refuse_modes);
	print_program("socket", build_socket);
	print_program("delegate_sync_and_connect", build_delegate_sync);
	print_program("delegate_modes_and_connect", build_delegate_modes);
	print_program("socket_and_connect", build_socket);
	print_program("childless", build_childless);
	print_program("qemu", build_qemu);
	print_program("supervisor", build_supervisor);
	print_program("core", build_core);
	print_program("store", build_store);
	print_program("copier", build_copier);
	print_program("proxy", build_proxy);
	if (fclose(stdout) != 0)
		err(1, "write %s", argv[1]);
	return 0;
}
