/* The files and directories that a search looks at: git's choice where it has one, else a walk. */
#pragma once

#include <limits.h>

#include "common/base/buffer.h"

/*
 * The name itself, or in quotes and with escapes if it could pass for another part of an answer.
 * `name` is shorter than PATH_MAX, and the result lasts until the next call.
 */
const char *name_shown(const char *name);

/* What a search left out for one kind of reason. It names the first few. Zero is an empty one. */
struct omissions {
	size_t count;
	struct buffer names;
};

/* `reason` may be NULL. */
void omissions_add(struct omissions *omissions, const char *name, const char *reason);

struct listing {
	/* Globs. An empty one excludes nothing. An `include` that starts with ! is an `exclude`. */
	const char *include, *exclude;
	bool wants_files, wants_directories;
	size_t max_depth; /* 0 for any */
	uint64_t give_up_ms;
	/* For the entry at `path`, which `name` opens from `dir`. False ends the listing. */
	bool (*on_entry)(struct listing *listing, int dir, const char *name, bool is_directory);
	void *context;

	bool ran_out_of_time;
	struct omissions unreadable, not_entered;
	size_t scan_left;    /* entries, in a listing that only asks whether anything matches */
	char path[PATH_MAX]; /* from the top */
};

/* `top` is absolute. Sets errno if it cannot be opened as a directory. */
int listing_run(struct listing *listing, const char *top);

/* The answer's last lines: what was left out. `is_full` says that a limit on results has cut it. */
void listing_print_omissions(const struct listing *listing, bool is_full);
