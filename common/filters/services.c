#include "common/filters/services.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define ALLOW(...) filter_add_list(filter, SCMP_ACT_ALLOW, (const char *[]){ __VA_ARGS__, NULL })

/* Names that an architecture lacks are skipped. */
static void begin(struct filter *filter, uint32_t otherwise)
{
	filter_init(filter, otherwise);
	/* Its channel and its log. */
	ALLOW("read", "write", "writev", "recvmsg", "shutdown", "close", "poll", "ppoll");
	/* Journals. */
	ALLOW("pread64", "pwrite64", "lseek");
	/* libevent, and loop_interrupt_closes(). */
	ALLOW("epoll_ctl", "epoll_wait", "epoll_pwait", "epoll_pwait2", "setitimer");
	/* malloc, and its locks. */
	ALLOW("brk", "munmap", "mremap", "madvise", "futex");
	filter_rule(filter, SCMP_ACT_ALLOW, mprotect, ARG_LACKS(2, PROT_EXEC));
	/* The time, where there is no vDSO; and ids. */
	ALLOW("clock_gettime", "gettimeofday", "time", "getrandom");
	/* Being stopped and continued, and ending. */
	ALLOW("restart_syscall", "rt_sigprocmask", "rt_sigreturn", "exit", "exit_group");
	/* Not F_SETOWN, which aims signals at other processes. */
	filter_rule(filter, SCMP_ACT_ALLOW, fcntl, ARG_INT_IS(1, F_GETFD));
	filter_rule(filter, SCMP_ACT_ALLOW, fcntl, ARG_INT_IS(1, F_SETFD));
	filter_rule(filter, SCMP_ACT_ALLOW, fcntl, ARG_INT_IS(1, F_GETFL));
	filter_rule(filter, SCMP_ACT_ALLOW, fcntl, ARG_INT_IS(1, F_SETFL));
#ifdef __SANITIZE_ADDRESS__
	/* AddressSanitizer, to follow a non-returning call and to write its report. */
	ALLOW("sigaltstack", "getpid", "gettid", "sched_yield");
#endif
}

/* For one that has sockets from elsewhere, and can make none and open nothing. */
static void begin_for_sockets(struct filter *filter)
{
	begin(filter, SCMP_ACT_KILL_PROCESS);
	filter_rule(filter, SCMP_ACT_ALLOW, mmap, ARG_LACKS(2, PROT_EXEC));
	ALLOW("accept4", "recvfrom", "setsockopt", "getsockopt", "getsockname", "fallocate");
	/* MSG_FASTOPEN is connect() by another name, and works on a listener once shut down. */
	filter_rule(filter, SCMP_ACT_ALLOW, sendto, ARG_LACKS(3, MSG_FASTOPEN));
	/* The C library looks for time zones and the like, and copes with not finding them. */
	filter_add_list(filter, SCMP_ACT_ERRNO(EACCES),
			(const char *[]){ "open", "openat", "stat", "fstat", "statx", "newfstatat",
					  "readlink", "sysinfo", NULL });
}

void build_supervisor(struct filter *filter)
{
	begin_for_sockets(filter);
	/* To hand a connection to the monitor, and to wait for the last supervisor's journal. */
	filter_rule(filter, SCMP_ACT_ALLOW, sendmsg, ARG_LACKS(2, MSG_FASTOPEN));
	filter_rule(filter, SCMP_ACT_ALLOW, fcntl, ARG_INT_IS(1, F_SETLKW));
}

/* With no sendmsg, it can pass no launcher's lifeline to a process that outlives the monitor. */
void build_core(struct filter *filter)
{
	begin_for_sockets(filter);
	ALLOW("getpeername");
}

/* It can make no link, which a launcher might follow as root. */
void build_store(struct filter *filter)
{
	begin(filter, SCMP_ACT_KILL_PROCESS);
	filter_rule(filter, SCMP_ACT_ALLOW, mmap, ARG_LACKS(2, PROT_EXEC));
	filter_rule(filter, SCMP_ACT_ALLOW, fcntl, ARG_INT_IS(1, F_DUPFD_CLOEXEC));
	filter_rule(filter, SCMP_ACT_ALLOW, openat, ARG_LACKS(3, S_ISUID | S_ISGID));
	ALLOW("fstat", "newfstatat", "statx", "fstatfs", "getdents64", "dup3", "mkdir", "mkdirat",
	      "rmdir", "unlinkat", "rename", "renameat", "renameat2", "utimensat", "fsync",
	      "fdatasync", "clock_nanosleep", "readlink", "readlinkat");
}

/* It keeps CAP_SYS_ADMIN for an overlay's attributes, and can put it to no other use. */
void build_copier(struct filter *filter)
{
	begin(filter, SCMP_ACT_KILL_PROCESS);
	filter_rule(filter, SCMP_ACT_ALLOW, mmap, ARG_LACKS(2, PROT_EXEC));
	ALLOW("openat", "getdents64", "fstat", "newfstatat", "statx", "fstatfs", "readlinkat",
	      "flistxattr", "fgetxattr", "mkdirat", "mknodat", "symlinkat", "linkat", "unlinkat",
	      "fchownat", "fchmod", "fchmodat", "fsetxattr", "utimensat", "sendfile", "ftruncate",
	      "sync_file_range", "syncfs");
}

/*
 * The system's resolver applies, so its modules may be read and mapped, and a call that they make
 * in vain does not kill. An engine listens on a Unix socket, so the proxy can make none.
 */
void build_proxy(struct filter *filter)
{
	begin(filter, SCMP_ACT_ERRNO(ENOSYS));
	filter_rule(filter, SCMP_ACT_ALLOW, socket, SCMP_A0(SCMP_CMP_EQ, AF_INET));
	filter_rule(filter, SCMP_ACT_ALLOW, socket, SCMP_A0(SCMP_CMP_EQ, AF_INET6));
	filter_rule(filter, SCMP_ACT_ALLOW, socket, SCMP_A0(SCMP_CMP_EQ, AF_NETLINK),
		    SCMP_A2(SCMP_CMP_EQ, NETLINK_ROUTE));
	filter_rule(filter, SCMP_ACT_ERRNO(EACCES), socket, SCMP_A0(SCMP_CMP_EQ, AF_UNIX));
	/* Unlike a pair for datagrams, this cannot be connected anew. */
	filter_rule(filter, SCMP_ACT_ALLOW, socketpair, ARG_INT_IS(1, SOCK_STREAM | SOCK_NONBLOCK));
	filter_rule(filter, SCMP_ACT_ALLOW, openat, ARG_LACKS(2, O_ACCMODE | O_CREAT | O_TRUNC));
	filter_rule(filter, SCMP_ACT_ALLOW, ioctl, ARG_INT_IS(1, FIONREAD));
	filter_rule(filter, SCMP_ACT_ALLOW, clone, ARG_HAS(0, CLONE_THREAD));
	ALLOW("connect", "bind", "sendto", "sendmsg", "sendmmsg", "recvfrom", "setsockopt",
	      "getsockopt", "getsockname", "fstat", "newfstatat", "statx", "readlink", "readlinkat",
	      "mmap", "uname", "getpid", "rt_sigaction", "rseq", "set_robust_list",
	      "sched_getaffinity");
}
