/* A path as a model may spell it: in quotes, as a file: URL, or as for a shell or Windows. */
#pragma once

#include <limits.h>

/* The path itself if something has that name, or if nothing else is clearly meant. */
const char *spelling_mend(const char *path, const char *cwd, char room[static PATH_MAX]);
