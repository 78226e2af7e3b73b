/* Which paths a search wants, by its `include` and `exclude`, and by a glob in its `path`. */
#pragma once

#include "common/base/arena.h"
#include "runner/tools/call.h"

#define GLOBS_MAX 128

struct globs {
	const char *items[GLOBS_MAX];
	size_t count;
};

struct filter {
	struct globs includes, excludes;
	struct globs within;  /* what a `path` that is a glob stands for */
	char top[PATH_MAX];   /* absolute: the `path`, or as much of it as is no glob */
	const char *from_cwd; /* the way to the top, if that is below the working directory */
	struct arena arena;
};

/* The filter starts as zero, and lasts as long as the process. */
int filter_read(struct filter *filter, const struct tool_call *call, struct error *err);

/* `path` is from the top. What is excluded is not entered either. */
bool filter_excludes(const struct filter *filter, const char *path, bool is_directory);
bool filter_includes(const struct filter *filter, const char *path, bool is_directory);
