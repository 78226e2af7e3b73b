/* The files and directories that a search looks at: git's choice where it has one, else a walk. */
#pragma once

#include <limits.h>

#include "runner/tools/names.h"

struct listed {
	const char *path; /* from the top */
	int dir;          /* `name` opens it from here */
	const char *name;
	bool is_directory;
};

struct listing {
	/*
	 * Globs; an empty one rules nothing out. An `include` that starts with ! is an `exclude`.
	 */
	const char *include, *exclude;
	bool wants_files, wants_directories;
	size_t max_depth; /* 0 for any */
	uint64_t give_up_ms;
	/* Returns false to end the listing. */
	bool (*visit)(void *context, const struct listed *entry);
	void *context;

	bool ran_out_of_time;
	struct omissions unreadable, not_entered;
	size_t glance_left; /* entries, in a listing that only asks whether anything matches */
	char path[PATH_MAX];
};

/* `top` is absolute. Sets errno if it cannot be opened as a directory. */
int listing_run(struct listing *listing, const char *top);

/* The answer's last lines: what was left out. `is_full` says that a limit on results has cut it. */
void listing_print_omissions(const struct listing *listing, bool is_full);
