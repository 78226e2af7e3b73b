/*
 * Writes the entries of a layer's archive as a tree for overlayfs. What a layer hides gets a
 * whiteout for each name, since the mark of an opaque directory takes privilege to write.
 */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "common/base/error.h"
#include "images/lower.h"

#define LAYER_DEPTH_MAX 256

/* What is left for the whole image. */
struct allowance {
	uint64_t bytes, entries;
	const char *why; /* there are no more bytes */
};

int allowance_spend(struct allowance *allowance, uint64_t bytes, struct error *err);

/* `lower` has what lies below it. Without `keeps_owners`, all files are ours. */
int layer_write(struct archive *tar, int top, const struct lower *lower, bool keeps_owners,
		struct allowance *allowance, struct error *err);
