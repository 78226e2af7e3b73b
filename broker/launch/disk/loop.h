/*
 * Mounts an image. The kernel frees the loop device with the last mount of it, and until then holds
 * the open file, and so any flock() on it.
 */
#pragma once

#include "common/wire/message.h"

/* Returns a mount that is attached nowhere, with nosuid and nodev; or -1. */
int loop_mount(int image, bool must_last, struct error *err);

/* Shows the files of `stored`, a uid and gid, as the launch's user's. No file is touched. */
int loop_map_owner(int mount, uint64_t stored, const struct launch *launch, struct error *err);
