/* A file that holds an ext4 file system, while it is not mounted. The work is e2fsprogs's. */
#pragma once

#include "common/base/error.h"

/* Takes the image's whole size from the host's disk now, so that no write can find that full. */
int ext4_reserve(int image, uint64_t bytes, struct error *err);

/* `image` is empty. */
int ext4_format(int image, uint64_t bytes, bool has_journal, struct error *err);

/* Repairs what a crash can leave, and refuses an image that needs more than that. */
int ext4_check(int image, struct error *err);

/* `copy` is empty. The image itself is only read, since a resize that is cut short ruins one. */
int ext4_copy_resized(int image, int copy, uint64_t bytes, struct error *err);

/* Whether the file's file system can spare that much. */
int ext4_require_room(int file, uint64_t bytes, struct error *err);
