/*
 * Each job loads a filter that sends some of its calls to the runner, and hands over the filter's
 * listener. The runner cannot load that filter for them all, since it has to make those calls
 * itself. Their arguments are hostile.
 */
#include "runner/confine/delegate.h"

#include <linux/seccomp.h>
#include <net/if.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/process.h"
#include "common/net/ip.h"
#include "common/wire/directories.h"
#include "runner/attached.h"
#include "runner/confine/cpus.h"
#include "runner/confine/syscalls.h"
#include "runner/net/names.h"
#include "runner/poller.h"
#include "runner/uplink.h"

#define TRIAL_TIMEOUT_MS (10 * SECOND_MS)
#define EVENTS_MAX 16
#define LOOPBACK "lo"
/* For a call that has been let through to be made. */
#define CONNECT_MS (2 * SECOND_MS)

/* From Linux 6.6's <linux/seccomp.h>. It shortens each call's wait. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define WAKE_ON_THIS_CPU 1UL

#define PROGRAM(name) (redirects() ? &name##_and_connect_program : &name##_program)

static bool has_own_kernel, is_tcp_only;

/* The filter that jobs load, if any. There can be only one. */
static const struct sock_fprog *program;
/* Children send their listeners through the notify socket. `listeners` is an epoll of them all. */
static int notify[2] = { -1, -1 }, listeners = -1;
static bool has_seen_one_end, is_only_for_cpus;

static bool redirects(void)
{
	return uplink_setup.has_proxy && !runner_is_attached;
}

/* Ends a job's call with this errno, or with success for 0. */
static void reply(int listener, const struct seccomp_notif *call, int errnum, uint32_t flags)
{
	ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
	      &(struct seccomp_notif_resp){ .id = call->id, .error = -errnum, .flags = flags });
}

static void flush_disk(const char *path)
{
	AUTO_FD int root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	syncfs(root);
}

/* In a child, since a disk can take long. If the fork fails, the runner does it itself. */
static void answer_sync(int listener, const struct seccomp_notif *call)
{
	if (has_own_kernel ||
	    (!uplink_setup.limits.on_disk && !uplink_setup.writable_mounts.count)) {
		reply(listener, call, 0, has_own_kernel ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0);
		return;
	}

	pid_t child = fork();

	if (child > 0)
		return;
	/* The child must not keep the jobs' pipes open. */
	if (child == 0 && process_prepare_plain_child(&listener, 1) == 0)
		listener = 0;
	flush_disk(SANDBOX_WORKSPACE);
	flush_disk(SANDBOX_TMP);
	flush_disk(directories_of_setup(&uplink_setup).home);
	for (size_t i = 0; i < uplink_setup.writable_mounts.count; i++)
		flush_disk(uplink_setup.writable_mounts.items[i]);
	reply(listener, call, 0, 0);
	if (child == 0)
		_exit(0);
}

static int read_path(uint32_t pid, uint64_t address, char path[static PATH_MAX])
{
	AUTO_FD int memory = open(FORMAT("/proc/%u/mem", pid), O_RDONLY | O_CLOEXEC);
	ssize_t got = memory < 0 ? -1 : pread(memory, path, PATH_MAX, (off_t)address);

	if (got > 0 && memchr(path, '\0', (size_t)got))
		return 0;
	errno = memory < 0 ? EPERM : got == PATH_MAX ? ENAMETOOLONG : EFAULT;
	return -1;
}

static int open_descriptor(uint32_t pid, int fd)
{
	return open(fd == AT_FDCWD ? FORMAT("/proc/%u/cwd", pid)
				   : FORMAT("/proc/%u/fd/%d", pid, fd),
		    O_PATH | O_CLOEXEC);
}

/*
 * As the caller would find it. We share its root and its user: we cannot look into the process of
 * any other, so its call fails.
 */
static int open_named(uint32_t pid, int directory, uint64_t address, uint64_t flags)
{
	char path[PATH_MAX];

	if (read_path(pid, address, path) < 0)
		return -1;
	if (!*path && (flags & AT_EMPTY_PATH))
		return open_descriptor(pid, directory);

	/* The C library's lchmod goes this way. */
	const char *own = after_prefix(path, "/proc/self/");
	AUTO_FD int start = *path == '/' ? -1 : open_descriptor(pid, directory);

	return openat(start, own ? FORMAT("/proc/%u/%s", pid, own) : path,
		      O_PATH | O_CLOEXEC | (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0));
}

static int open_subject(const struct seccomp_notif *call, mode_t *mode)
{
	const __u64 *args = call->data.args;

	*mode = (mode_t)args[1];
	if (call->data.nr == SYS_fchmod)
		return open_descriptor(call->pid, (int)args[0]);
#ifdef SYS_chmod
	if (call->data.nr == SYS_chmod)
		return open_named(call->pid, AT_FDCWD, args[0], 0);
#endif
	*mode = (mode_t)args[2];
	return open_named(call->pid, (int)args[0], args[1],
			  call->data.nr == SYS_fchmodat ? 0 : args[3]);
}

/* By descriptor, so that the file that is changed is the one that was seen to be a directory. */
static int change_mode(int listener, const struct seccomp_notif *call)
{
	mode_t mode;
	AUTO_FD int subject = open_subject(call, &mode);
	struct stat status;

	/* A caller that has died may have left its pid to another process. */
	if (subject < 0 || fstat(subject, &status) < 0 ||
	    ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) < 0)
		return -1;
	if (S_ISLNK(status.st_mode)) {
		errno = EOPNOTSUPP;
		return -1;
	}
	return chmod(FORMAT("/proc/self/fd/%d", subject),
		     S_ISDIR(status.st_mode) ? mode : mode & ~(mode_t)(S_ISUID | S_ISGID));
}

static int make_socket(int family, int type, int protocol)
{
	int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
	bool is_tcp = kind == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP);
	bool is_udp = kind == SOCK_DGRAM && (protocol == 0 || protocol == IPPROTO_UDP);

	if (family != AF_INET && is_tcp_only) {
		errno = EAFNOSUPPORT;
		return -1;
	}
	if (!is_tcp && (!is_udp || is_tcp_only)) {
		errno = EPROTONOSUPPORT;
		return -1;
	}

	AUTO_FD int fd = socket(family, type | SOCK_CLOEXEC, protocol);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, LOOPBACK, sizeof(LOOPBACK)) < 0)
		return -1;
	return fd_take(&fd);
}

/* The call itself is never let through, so a job gains nothing by changing its arguments. */
static void answer_socket(int listener, const struct seccomp_notif *call)
{
	int type = (int)call->data.args[1];
	AUTO_FD int fd = make_socket((int)call->data.args[0], type, (int)call->data.args[2]);
	struct seccomp_notif_addfd addition = { .id = call->id,
						.flags = SECCOMP_ADDFD_FLAG_SEND,
						.srcfd = (uint32_t)fd,
						.newfd_flags =
							type & SOCK_CLOEXEC ? O_CLOEXEC : 0 };

	if (fd < 0 || ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addition) < 0)
		reply(listener, call, errno, 0);
}

/* The kernel answers where there is nothing to hide, and gives the errors. */
static void answer_affinity(int listener, const struct seccomp_notif *call)
{
	const __u64 *args = call->data.args;
	pid_t subject = (pid_t)args[0] ?: (pid_t)call->pid;
	cpu_set_t set = { 0 };
	long size =
		syscall(SYS_sched_getaffinity, subject, MIN((uint32_t)args[1], sizeof(set)), &set);

	if (size > 0 && cpus_narrow(&set)) {
		AUTO_FD int memory = open(FORMAT("/proc/%u/mem", call->pid), O_WRONLY | O_CLOEXEC);

		/* A caller that has died may have left its pid to another process. */
		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) < 0)
			return;
		if (memory < 0) {
			cpus_bind((pid_t)call->pid);
		} else if (pwrite(memory, &set, (size_t)size, (off_t)args[2]) == size) {
			ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
			      &(struct seccomp_notif_resp){ .id = call->id, .val = size });
			return;
		}
	}
	reply(listener, call, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE);
}

/* Sets errno if the call must fail. */
static int redirect(int memory, const struct seccomp_notif *call)
{
	struct address address = { 0 };
	off_t place = (off_t)call->data.args[1];
	size_t size = MIN((uint32_t)call->data.args[2], sizeof(address.v6));

	if (pread(memory, &address, size, place) != (ssize_t)size)
		return 0;

	bool is_mapped =
		address.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr);

	if (address.any.sa_family != AF_INET && !is_mapped)
		return 0;

	/* The port is at the same place in both kinds of address. */
	int changed = names_redirect(is_mapped ? &address.v6.sin6_addr.s6_addr32[3]
					       : &address.v4.sin_addr.s_addr,
				     &address.v4.sin_port);

	return changed > 0 && pwrite(memory, &address, size, place) < 0 ? -1 : changed;
}

/* Nothing rests on the address staying as we leave it, since a job has only the loopback. */
static void answer_connect(int listener, const struct seccomp_notif *call)
{
	AUTO_FD int memory = open(FORMAT("/proc/%u/mem", call->pid), O_RDWR | O_CLOEXEC);

	/* A caller that has died may have left its pid to another process. */
	if (ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) < 0)
		return;
	if (memory < 0)
		names_listen_directly(CONNECT_MS);
	if (memory >= 0 && redirect(memory, call) < 0)
		reply(listener, call, errno, 0);
	else
		reply(listener, call, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE);
}

static void answer(int listener)
{
	struct seccomp_notif call = { 0 };

	if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
		return;
	if (call.data.nr == SYS_sync)
		answer_sync(listener, &call);
	else if (call.data.nr == SYS_sched_getaffinity)
		answer_affinity(listener, &call);
	else if (call.data.nr == SYS_connect && !names_are_in_use())
		reply(listener, &call, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE);
	else if (call.data.nr == SYS_connect)
		answer_connect(listener, &call);
	else if (call.data.nr == SYS_socket)
		answer_socket(listener, &call);
	else
		reply(listener, &call, change_mode(listener, &call) < 0 ? errno : 0, 0);
}

static int follow(int fd)
{
	return epoll_ctl(listeners, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){ .events = EPOLLIN, .data.fd = fd });
}

/* A child that has yet to close its copy would keep it in the set. */
static void drop(int *fd)
{
	epoll_ctl(listeners, EPOLL_CTL_DEL, *fd, NULL);
	fd_close(fd);
}

static int serve(int timeout_ms)
{
	struct epoll_event events[EVENTS_MAX];
	int count = epoll_wait(listeners, events, EVENTS_MAX, timeout_ms);

	for (int i = 0; i < count; i++) {
		int fd = events[i].data.fd;

		if (fd == notify[0]) {
			/* If a job's listener is lost, the calls that it would have had fail. */
			if ((fd = fd_receive(notify[0])) >= 0 && follow(fd) < 0)
				close(fd);
			else if (redirects())
				ioctl(fd, NOTIF_SET_FLAGS, WAKE_ON_THIS_CPU);
		} else if (events[i].events & EPOLLIN) {
			answer(fd);
		} else if (events[i].events & EPOLLHUP) {
			drop(&fd);
			has_seen_one_end = true;
		}
	}
	return count;
}

static void on_call(void *context UNUSED)
{
	serve(0);
}

void delegate_watch(void)
{
	if (program)
		poller_watch(listeners, POLLIN, on_call, NULL);
}

/*
 * gVisor has no listeners, and whatever we run in may have taken the only one. Then every call that
 * would give a file a set-id bit fails, and jobs keep to the CPUs that they see.
 */
static int do_without(void)
{
	cpus_bind(0);
	names_listen_directly(UNLIMITED);
	if (uplink_setup.writable_mounts.count && syscalls_add(&refuse_modes_program) < 0)
		return -1;
	return uplink_setup.limits.on_disk || has_own_kernel ? 0 : syscalls_add(&no_sync_program);
}

int delegate_enter(void)
{
	if (!program)
		return 0;

	AUTO_FD int listener = syscalls_delegate(program);

	if (listener < 0)
		return is_only_for_cpus ? do_without() : -1;
	return fd_send(notify[1], listener);
}

void delegate_pause(void)
{
	if (notify[0] >= 0)
		drop(&notify[0]);
	fd_close(&notify[1]);
}

int delegate_resume(struct error *err)
{
	if (program && (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, notify) < 0 ||
			fd_set_nonblocking(notify[0]) < 0 || follow(notify[0]) < 0))
		return error_sys(err, "listen for its jobs' calls");
	return 0;
}

static bool is_bound_to_loopback(void)
{
	AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char device[IF_NAMESIZE] = "";

	return fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "", 0) < 0 &&
	       getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device,
			  &(socklen_t){ sizeof(device) }) == 0 &&
	       streq(device, LOOPBACK);
}

/* Before Linux 5.9 a listener does not say when its job has gone, and each would stay open. */
static bool passes_trial(void)
{
	uint64_t deadline_ms = now_ms() + TRIAL_TIMEOUT_MS;
	bool tries_socket = program == PROGRAM(socket);
	pid_t child = fork();
	int status = -1;

	if (child == 0)
		_exit(delegate_enter() < 0 || (tries_socket && !is_bound_to_loopback()));
	while (child > 0 && waitpid(child, &status, tries_socket ? WNOHANG : 0) == 0) {
		if (now_ms() >= deadline_ms)
			kill(child, SIGKILL);
		serve(1);
	}
	while (serve(0) > 0)
		;
	return status == 0 && has_seen_one_end;
}

/* False, with nothing changed, if it did not work in a test child. */
static bool start_listening(const struct sock_fprog *wanted)
{
	struct error unused;

	program = wanted;
	if ((listeners = epoll_create1(EPOLL_CLOEXEC)) >= 0 && delegate_resume(&unused) == 0 &&
	    (is_only_for_cpus || passes_trial()))
		return true;
	delegate_pause();
	fd_close(&listeners);
	program = NULL;
	return false;
}

bool socket_filter_start(bool allows_only_tcp)
{
	is_tcp_only = allows_only_tcp;
	return start_listening(PROGRAM(socket));
}

/* Linux 5.19 has all that we want of a listener. It checks the flags before it reads the filter. */
static bool has_recent_kernel(void)
{
	const unsigned flags =
		SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, NULL) < 0 && errno == EFAULT;
}

int delegate_start(void)
{
	has_own_kernel = uplink_setup.is_in_vm || uplink_setup.is_in_gvisor;
	/* A pod has no mounts, and its socket filter passes the other calls on to us. */
	if (uplink_setup.writable_mounts.count)
		return start_listening(PROGRAM(delegate_modes)) ? 0 : do_without();
	if (program)
		return 0;
	/* Most sandboxes need a listener only to hide CPUs, and a trial would slow their start. */
	is_only_for_cpus = !redirects() && (has_own_kernel || !uplink_setup.limits.on_disk);
	if (is_only_for_cpus && !(cpus_are_hidden() && has_recent_kernel()))
		return do_without();
	return start_listening(PROGRAM(delegate_sync)) ? 0 : do_without();
}
