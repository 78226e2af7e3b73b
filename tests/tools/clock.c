/*
 * A clock that stands still until a test moves it; see tests/rig/clock.py. These definitions come
 * before the C library's, so libevent and libmicrohttpd follow it too. Without its file, time is
 * real.
 */
#include <poll.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/wire/message.h"

#include "tests/tools/beside.h"

/* The kernel does not know when the clock moves, so a wait with an end is cut into these. */
#define SLICE_MS 5

/* The second is how far the real-time clock has been set ahead of the others. */
static const _Atomic uint64_t *unix_ms;

/* The file is beside the executable, or for a runner mounted at /clock. */
__attribute__((constructor)) static void map_clock(int argc, char **argv)
{
	/* That mount is there only once the root's builder has ended. The runner must reap it. */
	if (argc > 1 && streq(argv[1], RUNNER_AWAITS_ROOT))
		waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOWAIT);
	AUTO_FD int fd = open_beside_executable(access("/clock", F_OK) == 0 ? "/clock" : "clock");

	if (fd >= 0 && (unix_ms = mmap(NULL, 2 * sizeof(*unix_ms), PROT_READ, MAP_SHARED, fd, 0)) ==
			       MAP_FAILED)
		abort();
}

static int slice_of(int timeout_ms)
{
	return unix_ms ? MIN(timeout_ms, SLICE_MS) : timeout_ms;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	if (!unix_ms || clock_id == CLOCK_PROCESS_CPUTIME_ID || clock_id == CLOCK_THREAD_CPUTIME_ID)
		return (int)syscall(SYS_clock_gettime, clock_id, tp);

	uint64_t now = unix_ms[0] + (clock_id == CLOCK_REALTIME ? unix_ms[1] : 0);

	*tp = (struct timespec){ (time_t)(now / SECOND_MS), (long)(now % SECOND_MS * 1000000) };
	return 0;
}

int epoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
	return epoll_pwait(epfd, events, maxevents, slice_of(timeout), NULL);
}

__typeof__(poll) __real_poll, __wrap_poll;
int __wrap___poll_chk(struct pollfd *fds, nfds_t count, int timeout_ms, size_t size);

int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	uint64_t deadline_ms = now_ms() + (uint64_t)MAX(timeout_ms, 0);
	int ready;

	do
		ready = __real_poll(fds, count, slice_of(timeout_ms));
	while (ready == 0 && unix_ms && now_ms() < deadline_ms);
	return ready;
}

/* What _FORTIFY_SOURCE makes of some of those calls. */
int __wrap___poll_chk(struct pollfd *fds, nfds_t count, int timeout_ms, size_t size UNUSED)
{
	return __wrap_poll(fds, count, timeout_ms);
}
