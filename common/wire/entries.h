/*
 * What a runner says of files, for FILE_LIST and FILE_STAT. Each entry is fields that end with NUL:
 * the numbers below, its path, a link's target as written and as resolved, its owner, its group,
 * and a line of NAME=VALUE for each item of metadata. A listing that was cut ends with one more.
 *
 * A job that watches writes, for each change, its kind, its name below the folder, and an entry,
 * whose fields are empty if the file has gone. The first is of the kind WATCH_READY.
 */
#pragma once

/*
 * st_mode, the size, the time in seconds, whether it is a directory that could not be read, and the
 * st_mode of a link's target.
 */
#define ENTRY_FORMAT "%" PRIu64 " %" PRIu64 " %" PRIu64 " %d %u"
#define ENTRY_FIELDS 7
#define CHANGE_FIELDS (2 + ENTRY_FIELDS)
#define WATCH_READY "ready"
/* Where programs that were written for E2B look. */
#define METADATA_PREFIX "user.e2b."
#define ENTRIES_CUT "cut"

#define ENTRIES_MAX 10000
#define ENTRIES_BYTES_MAX (2 * MIB)
#define ENTRIES_DEPTH_MAX 64
