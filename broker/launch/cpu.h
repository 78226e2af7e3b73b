/*
 * A runner shares its sandbox's CPU limit with the jobs, and busy ones can keep it from ever
 * getting a turn. When it is late, the broker signals the launcher, which raises the limit for a
 * moment.
 */
#pragma once

/* For drivers that can reach the cgroup. `open_cgroup` gives its directory, or -1. */
void cpu_offer(int (*open_cgroup)(void *context), void *context);

/* A descriptor to poll, or -1 with no offer. */
int cpu_requests(void);

/* When that is readable. Blocks for the moment. */
void cpu_lend(void);
