/* A job that reports the changes in a folder on standard output; see common/wire/entries.h. */
#pragma once

#include "common/base/error.h"

/* Returns 0 once the folder has gone. It fails rather than miss a change. */
int watch_run(const char *path, bool is_recursive, struct error *err);
