/*
 * Git's choice of the files below a directory: the tracked ones, and those that it does not ignore.
 */
#pragma once

#include "common/base/buffer.h"

/* Zero is an empty one. */
struct git_files {
	struct buffer records, warnings;
	const char *last;
};

enum git_kind {
	GIT_END,
	GIT_FILE,
	GIT_REPOSITORY, /* another one, whose files are not among these */
	GIT_UNREADABLE  /* a directory */
};

/* Whether an absolute path, or a directory above it, has a .git. */
bool git_may_know(const char *path);

/* False if there is no git, it fails, or it has no file there. Always call git_done(). */
bool git_ask(struct git_files *files, int dir);

/* The name is relative, and lasts until git_done(). */
enum git_kind git_next(struct git_files *files, const char **name);
void git_done(struct git_files *files);
