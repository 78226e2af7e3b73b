/* The files and directories that a search looks at: git's choice where it has one, else a walk. */
#pragma once

#include "runner/tools/filter.h"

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
	const struct filter *filter;
	bool wants_files, wants_directories;
	size_t max_depth; /* 0 for any */
	uint64_t give_up_ms;
	/* For the entry at `path`, which `name` opens from `dir`. False ends the listing. */
	bool (*on_entry)(struct listing *listing, int dir, const char *name, bool is_directory);
	void *context;

	bool ran_out_of_time, enters_all, has_asked_git;
	size_t reported, filtered; /* entries, in the last run */
	struct omissions unreadable, not_entered, links, ignored;
	size_t scan_left;    /* entries, in a listing that only asks whether anything matches */
	char path[PATH_MAX]; /* from the top */
};

/* Sets errno if the filter's top cannot be opened as a directory. It can be run again. */
int listing_run(struct listing *listing);

/*
 * After a run that gave no result. Returns whether another would see more, as it will now enter
 * `build` and the like, where ripgrep would have looked.
 */
bool listing_widen(struct listing *listing);

enum yield {
	YIELD_NONE,
	YIELD_SOME,
	YIELD_FULL /* a limit on results has cut it */
};

/* The answer's last lines: what was left out. */
void listing_print_omissions(struct listing *listing, enum yield yield);
