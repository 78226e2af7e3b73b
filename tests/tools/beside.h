/* How a test hands a file to a program that gets no variables. */
#pragma once

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>

#include "common/base/util.h"

static inline int open_beside_executable(const char *name)
{
	char self[PATH_MAX] = "";
	AUTO_FD int directory = readlink("/proc/self/exe", self, sizeof(self) - 1) < 0
					? -1
					: open(dirname(self), O_PATH | O_CLOEXEC);

	return openat(directory, name, O_RDONLY | O_CLOEXEC);
}
