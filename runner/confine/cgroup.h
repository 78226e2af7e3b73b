/* The sandbox's own cgroup, as its read-only /sys/fs/cgroup shows it, in version 1 or 2. */
#pragma once

#include "common/wire/message.h"

/* How often each limit has bitten since the sandbox began, in the cgroup or its stand-ins. */
struct limit_hits {
	uint64_t oom_kills, refused_forks;
};

/* Fills in memory, swap, CPU and pids, and opens the counters that cgroup_hits() reads. */
void cgroup_inspect(struct attestation *found);

/* Nothing counts the forks that RLIMIT_NPROC refuses, so reaching it is taken for a refusal. */
void cgroup_expect_pids(uint64_t limit);

struct limit_hits cgroup_hits(void);
