/* The files and directories that a search looks at: git's choice where it has one, else a walk. */
#pragma once

#include <limits.h>

#include "common/base/util.h"

struct listed {
	const char *path; /* from the top */
	int dir;          /* `name` opens it from here */
	const char *name;
	bool is_directory;
};

struct listing {
	const char *include, *exclude; /* globs; an empty one rules nothing out */
	bool wants_files, wants_directories;
	size_t max_depth; /* 0 for any */
	uint64_t give_up_ms;
	/* Returns false to end the listing. */
	bool (*visit)(void *context, const struct listed *entry);
	void *context;

	bool ran_out_of_time, met_unreadable;
	char path[PATH_MAX];
};

/* `top` is absolute. Sets errno if it cannot be opened as a directory. */
int listing_run(struct listing *listing, const char *top);
