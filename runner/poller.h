/* The runner's event loop: each turn, everyone says afresh what they are waiting for. */
#pragma once

#include <poll.h>

#include "common/wire/message.h"

/* Outputs that background processes may hold open after their jobs have ended. */
#define LINGERING_MAX 2048

/* For jobs' lookups, and for their connections to what they have looked up. */
#define LOOKUPS_MAX 64
#define NAME_LISTENERS_MAX 128

typedef void poller_callback(void *context);

void poller_watch(int fd, short events, poller_callback *callback, void *context);
void poller_wake_by(uint64_t deadline_ms);

/* Waits once, and calls back in the order of watching. */
void poller_run(void);
