/*
 * Where no cgroup limits memory, the runner measures it, and past the limit kills the largest
 * process as the kernel would. It sees what processes map and what scratch files hold. It does not
 * see the kernel's own memory, so a job that means to can still take more.
 */
#pragma once

#include "common/wire/message.h"

/* How often each limit has been hit since the sandbox began. */
struct limit_hits {
	uint64_t oom_kills, refused_forks;
};

void usage_start(const struct setup *setup);

/* A job has begun, so there is something to measure again. */
void usage_resume(void);

/* Once a turn. */
void usage_watch(void);

struct limit_hits usage_hits(void);
