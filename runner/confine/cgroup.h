/* The sandbox's own cgroup, as its read-only /sys/fs/cgroup shows it, in version 1 or 2. */
#pragma once

#include "runner/confine/usage.h"

/* Fills in memory, swap, CPU and pids, and opens the counters that cgroup_hits() reads. */
void cgroup_inspect(struct attestation *found);

/* Nothing counts the forks that RLIMIT_NPROC refuses, so reaching it is taken for a refusal. */
void cgroup_expect_pids(uint64_t limit);

/* Includes what usage.c has counted where there is no cgroup. */
struct limit_hits cgroup_hits(void);
