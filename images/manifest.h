/* Finds an image's parts in the current directory: an OCI layout, or what `docker save` writes. */
#pragma once

#include "common/base/error.h"
#include "common/wire/image_store.h"

bool manifest_is_here(void);

/*
 * Returns {"id": DIGEST, "config": {...}, "layers": [PATH...]}, or NULL. Of several images it takes
 * the one with this name, and of several platforms this machine's.
 */
json_t *manifest_read(const char *name, struct error *err);

/* What follows "sha256:", if that is a digest; or NULL. */
const char *digest_in(const json_t *text);

/* Only a regular file, since a FIFO would never end; and none of another image's. */
int part_open(const char *path, struct error *err);
