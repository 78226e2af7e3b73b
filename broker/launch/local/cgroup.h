/* A local sandbox's own cgroup, below the server's, in version 1 or 2. */
#pragma once

#include "common/wire/limits.h"

#define CGROUP_DIRS_MAX 5

/* Version 2 has one directory; version 1 has one for each controller that could be had. */
struct cgroup {
	struct {
		char host[PATH_MAX];
		const char *inside; /* where the runner looks for it */
	} dirs[CGROUP_DIRS_MAX];
	size_t count;
	uint64_t unenforced;  /* a bit for each enum limit that could not be set */
	struct error trouble; /* why not */
	bool is_v2;
};

/* Applies what it can, and attestation decides whether that is enough. */
void cgroup_create(struct cgroup *cgroup, const struct launch *launch);

/* Moves the calling process, which must have one thread. In version 2 it was born there. */
int cgroup_join(const struct cgroup *cgroup);

int cgroup_open_cpu(const struct cgroup *cgroup);
bool cgroup_saw_oom(const struct cgroup *cgroup);
void cgroup_remove(const struct cgroup *cgroup);

/* The driver's sweep. */
int cgroup_sweep(const struct launch *spec, struct error *err);
