/*
 * What a runner says of files, for FILE_LIST and FILE_STAT. Each entry is three fields that end
 * with NUL: the numbers below, its path, and a link's target. A listing that was cut ends with one
 * more.
 */
#pragma once

#include <inttypes.h>

#include "common/base/util.h"

/* st_mode, the size, the time in seconds, and whether it is a directory that could not be read. */
#define ENTRY_FORMAT "%" PRIu64 " %" PRIu64 " %" PRIu64 " %d"
#define ENTRIES_CUT "cut"

#define ENTRIES_MAX 10000
#define ENTRIES_BYTES_MAX (2 * MIB)
#define ENTRIES_DEPTH_MAX 64
