/*
 * How the supervisor, the core, the store and the proxies start, confine themselves and end. The
 * monitor gives each its own fingerprint as the first argument.
 */
#pragma once

#include <linux/filter.h>

#include "common/base/error.h"

/* As a second argument: only compare the fingerprint. */
#define SERVICE_CHECK_FLAG "--check"

int service_init(int argc, char **argv, struct error *err);

/* The user and the root directory apply only under root. */
struct confinement {
	uid_t uid;
	const char *root;      /* NULL for the host's, and "" for the empty one on standard input */
	bool keeps_root_files; /* what it opens there, it opens as root's own */
	const struct sock_fprog *filter;
	int (*start_threads)(struct error *err); /* or NULL */
};

/* Once for a server, so that replacing a process needs nothing of the file system. */
int service_make_empty_root(struct error *err);

int service_confine(const struct confinement *confinement, struct error *err);

_Noreturn void service_exit(int result, const struct error *err);
