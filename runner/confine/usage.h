/*
 * What the sandbox may use, and when it meets those limits. Its own cgroup says so, as the
 * read-only /sys/fs/cgroup shows it, in version 1 or 2.
 */
#pragma once

#include "common/wire/message.h"

/* What the sandbox is held to, by the kernel or by the runner. usage_start() sets it. */
extern struct limits usage_limits;

/* How often each limit has been hit since the sandbox began. */
struct limit_hits {
	uint64_t oom_kills, refused_forks;
};

struct limit_hits usage_hits(void);

/* Fills in memory, swap, CPU and pids, and opens the counters that usage_hits() reads. */
void usage_read_cgroup(struct attestation *found);

/* Nothing counts the forks that RLIMIT_NPROC refuses, so reaching it is taken for a refusal. */
void usage_expect_pids(uint64_t limit);

/*
 * Where no cgroup limits memory, the runner measures it, and past the limit kills the largest
 * process as the kernel would. It sees what processes map and what scratch files hold. It does not
 * see the kernel's own memory, so a job that means to can still take more.
 */
void usage_start(const struct limits *attested);

/* There is nothing to measure from when the last job's processes have gone until the next begins.
 */
void usage_pause(void);
void usage_resume(void);
bool usage_is_paused(void);

/* What it holds now. Memory counts files in a tmpfs, but no cache that is idle. */
struct footprint usage_footprint(void);

/* Once a turn. */
void usage_watch(void);
