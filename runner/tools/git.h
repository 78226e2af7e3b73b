/* The files that git lists below a directory: tracked ones, and those that it does not ignore. */
#pragma once

#include "common/base/buffer.h"

/* Zero is an empty one. */
struct git_files {
	struct buffer records, warnings;
	const char *last;
	size_t depth; /* of the directory in its repository */
};

/* Whether an absolute path, or a directory above it, has a .git. */
bool git_may_know(const char *path);

/*
 * False if there is no git, it fails, it ignores the directory, or it has no file there. As for
 * ripgrep, what the glob `wanted` names is not ignored. Always call git_done().
 */
bool git_ask(struct git_files *files, int dir, const char *wanted);

/*
 * The next name, which is relative and lasts until git_done(); or NULL. A directory is one whose
 * files are not among these: another repository, or one that git could not read.
 */
const char *git_next(struct git_files *files, bool *is_directory);
void git_done(struct git_files *files);
