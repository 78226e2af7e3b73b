/*
 * The host's files that a sandbox is to have, as they were when checked: the profile's mounts, and
 * the covers that go over parts of them. A launcher has one sandbox, and so one such list.
 */
#pragma once

#include <sys/stat.h>

#include "common/wire/message.h"

#define SOURCES_MAX 1024

enum source_kind {
	SOURCE_MOUNT,
	/* In writable mounts. A pin is a directory mounted on itself, which no job can move. */
	COVER_PIN,
	COVER_READ_ONLY,
	/* In read-only mounts: an empty file, over a socket or a FIFO. */
	COVER_BLANK
};

struct source {
	enum source_kind kind;
	const char *host; /* with no link in it */
	dev_t device;
	ino_t inode;
};

/* Unlike path_is_within(), this takes "/" for a parent, and no path for its own. */
bool path_is_below(const char *path, const char *directory);

/* openat2() that follows no link. Sets errno. */
int source_open(int dir, const char *path, int flags);

/* NULL past the last. A directory comes before what it holds. */
const struct source *source_at(size_t index);
const struct source *source_find(enum source_kind kind, const char *host);

/* Does nothing if it is listed already. */
int sources_add(enum source_kind kind, const char *host, struct error *err);

/* Where this mount is to have the cover, as "/a/b" from its top; or NULL if it is not to. */
const char *source_path_in(const struct source *cover, const struct launch *launch, size_t mount);

/* Fails unless each name still leads to what was checked. */
int sources_confirm(struct error *err);

/*
 * Fails if a name may have led elsewhere at any time since then, by the coarse real-time clock. It
 * also fails, needlessly, if both a directory on the way and its parent have had other changes.
 */
int sources_confirm_unmoved(uint64_t since_unix_ms, struct error *err);
