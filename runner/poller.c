#include "runner/poller.h"

#define WATCHES_MAX                                                                                \
	(RUNNER_CALLS_MAX * STREAM_COUNT + LINGERING_MAX + 2 * TUNNELS_MAX + LOOKUPS_MAX +         \
	 NAME_LISTENERS_MAX + 10)

static struct pollfd fds[WATCHES_MAX];
static struct {
	poller_callback *callback;
	void *context;
} watches[WATCHES_MAX];
static size_t count;
static uint64_t wake_ms = UNLIMITED;

void poller_watch(int fd, short events, poller_callback *callback, void *context)
{
	if (count == WATCHES_MAX)
		abort();
	fds[count] = (struct pollfd){ .fd = fd, .events = events };
	watches[count].callback = callback;
	watches[count++].context = context;
}

void poller_wake_by(uint64_t deadline_ms)
{
	wake_ms = MIN(wake_ms, deadline_ms);
}

void poller_run(void)
{
	uint64_t now = now_ms();
	uint64_t wait_ms = wake_ms > now ? MIN(wake_ms - now, INT_MAX) : 0;

	if (poll(fds, count, (int)wait_ms) > 0)
		for (size_t i = 0; i < count; i++)
			if (fds[i].revents && watches[i].callback)
				watches[i].callback(watches[i].context);
	count = 0;
	wake_ms = UNLIMITED;
}
