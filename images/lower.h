/* What the layers below the one that is being unpacked hold, as overlayfs would merge them. */
#pragma once

#include <sys/stat.h>

#include "common/wire/image_store.h"

struct lower {
	int layers[IMAGE_LAYERS_MAX]; /* the lowest first */
	size_t count;
};

/* Follows no link, and never leaves the layer. "" is its top. */
int layer_open(int layer, const char *path, int flags);

bool is_whiteout(const struct stat *status);

/*
 * Opens the topmost file at the path in the first `*depth` layers, and lowers that to go on below.
 * -1 if there is none, or if it is hidden.
 */
int lower_next(const struct lower *lower, size_t *depth, const char *path, struct stat *status);

/* The topmost, if there is one. */
bool lower_stat(const struct lower *lower, const char *path, struct stat *status);
