/* Where a process's cgroup is, and what its files say that it limits. */
#pragma once

#include "common/base/io.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

bool cgroup_is_v2(void);

/* The directory of a process, such as "/proc/self". `controller` is "" for version 2. */
int cgroup_of(const char *process, const char *controller, char path[static PATH_MAX]);

/* Open directories, or -1. On version 2 they are the same one. */
struct cgroup_dirs {
	int memory, cpu, pids;
	bool is_v2;
};

/* UNLIMITED for one that cannot be read. A host with no swap has 0 of it. */
struct cgroup_limits {
	uint64_t memory, swap, millicpus, pids;
};

struct cgroup_limits cgroup_read_limits(struct cgroup_dirs dirs);
