/* The files that git lists below a directory: tracked ones, and those that it does not ignore. */
#pragma once

#include "runner/tools/filter.h"

/* Starts as zero, but for its depth. */
struct git_files {
	struct buffer records, warnings;
	const char *last;
	int depth;          /* of the directory in its repository */
	bool wants_ignored; /* in place of the others, with a directory for all that it holds */
};

/* How far above the directory the nearest .git is; or -1. */
int git_depth(const char *path);

/*
 * False if there is no git, it fails, it ignores the directory, or it has no file there. As for
 * ripgrep, what the filter's globs name is not ignored. Always call git_done().
 */
bool git_ask(struct git_files *files, int dir, const struct filter *filter);

/*
 * The next name, which is relative and lasts until git_done(); or NULL. A directory is one whose
 * files are not among these: another repository, or one that git could not read.
 */
const char *git_next(struct git_files *files, bool *is_directory);
void git_done(struct git_files *files);
