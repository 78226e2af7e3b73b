/*
 * Copies a local sandbox's directories into a layer for overlayfs. Their files are hostile, and may
 * be changing: no link is followed, and nothing but a regular file or a directory is opened.
 */
#pragma once

#include "broker/launch/local/parts.h"

/* What a snapshot may take, of its tenant's quota and of the disk that `fd` is on. */
struct room {
	int fd;
	uint64_t max, used;
	uint64_t seen_free_until; /* a value of `used` */
};

/* Before the bytes are written. */
int room_take(struct room *room, uint64_t bytes, struct error *err);

/* With `flattens`, it gets all that the sandbox sees, and not only the changes. */
int layer_make(int layer, const struct parts *parts, bool flattens, struct room *room,
	       struct error *err);
