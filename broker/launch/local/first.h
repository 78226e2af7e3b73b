/*
 * A local sandbox's first process. It forks a builder, which stays root to put the sandbox's root
 * together, and meanwhile gives up privilege and execs the runner. That waits for the builder.
 */
#pragma once

#include "broker/launch/local/root.h"

struct first {
	const struct launch *launch;
	struct owners owners;
	const struct layout *layout;
	const struct cgroup *cgroup;
	const struct payload *payload;
	int errors;
	int parts;    /* on which the builder sends them */
	int launcher; /* a byte on it says that there is a user namespace, and one back that it is
			 mapped */
};

/* `fds` are as for program_start(). */
_Noreturn void first_run(const struct first *first, const int *fds, size_t count);
