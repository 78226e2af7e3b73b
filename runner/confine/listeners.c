#include "runner/confine/listeners.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/base/io.h"
#include "runner/poller.h"

#define TRIAL_TIMEOUT_MS (10 * SECOND_MS)
#define EVENTS_MAX 16

static const struct delegation *rules;
/* Children send their listeners through the notify socket. `listeners` is an epoll of them all. */
static int notify[2] = { -1, -1 }, listeners = -1;
static bool has_seen_one_end;

static int follow(int fd)
{
	return epoll_ctl(listeners, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){ .events = EPOLLIN, .data.fd = fd });
}

/* If a job's listener is lost, the calls that it would have had fail. */
static void adopt(void)
{
	AUTO_FD int listener = fd_receive(notify[0]);

	if (listener >= 0 && follow(listener) == 0)
		fd_take(&listener);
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
		struct seccomp_notif call = { 0 };
		int fd = events[i].data.fd;

		if (fd == notify[0]) {
			adopt();
		} else if (events[i].events & EPOLLIN) {
			if (ioctl(fd, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0)
				rules->answer(fd, &call);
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

void listeners_reply(int listener, const struct seccomp_notif *call, int errnum, uint32_t flags)
{
	ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
	      &(struct seccomp_notif_resp){ .id = call->id, .error = -errnum, .flags = flags });
}

void listeners_watch(void)
{
	if (rules)
		poller_watch(listeners, POLLIN, on_call, NULL);
}

int listeners_enter(void)
{
	if (!rules)
		return 0;

	AUTO_FD int listener = syscalls_delegate(rules->program);

	return listener < 0 ? -1 : fd_send(notify[1], listener);
}

void listeners_pause(void)
{
	if (notify[0] >= 0)
		drop(&notify[0]);
	fd_close(&notify[1]);
}

int listeners_resume(struct error *err)
{
	if (rules && (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, notify) < 0 ||
		      fd_set_nonblocking(notify[0]) < 0 || follow(notify[0]) < 0))
		return error_sys(err, "listen for its jobs' calls");
	return 0;
}

/* Before Linux 5.9 a listener does not say when its job has gone, and each would stay open. */
static bool passes_trial(void)
{
	uint64_t deadline_ms = now_ms() + TRIAL_TIMEOUT_MS;
	pid_t child = fork();
	int status = -1;

	if (child == 0)
		_exit(listeners_enter() < 0 || (rules->is_in_force && !rules->is_in_force()));
	while (child > 0 && waitpid(child, &status, rules->is_in_force ? WNOHANG : 0) == 0) {
		if (now_ms() >= deadline_ms)
			kill(child, SIGKILL);
		serve(1);
	}
	while (serve(0) > 0)
		;
	return status == 0 && has_seen_one_end;
}

bool listeners_start(const struct delegation *delegation)
{
	struct error unused;

	rules = delegation;
	if ((listeners = epoll_create1(EPOLL_CLOEXEC)) >= 0 && listeners_resume(&unused) == 0 &&
	    passes_trial())
		return true;
	listeners_pause();
	fd_close(&listeners);
	rules = NULL;
	return false;
}

bool listeners_are_started(void)
{
	return rules;
}
