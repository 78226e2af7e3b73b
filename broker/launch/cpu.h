/*
 * A runner shares its sandbox's CPU limit with the jobs, and busy ones can keep it from ever
 * getting a turn. When it is late, the monitor signals the launcher, which raises the limit for a
 * moment.
 */
#pragma once

#include <stdbool.h>

/* A descriptor to poll for those signals. */
int cpu_open_requests(void);

/* When that is readable. Returns whether the sandbox may have another loan yet. */
bool cpu_take_request(int requests);

/* `cgroup` is its directory, or -1. Blocks for the moment. */
void cpu_lend(int cgroup);
