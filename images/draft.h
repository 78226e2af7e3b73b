/* A draft is the directory where one image is fetched and unpacked, before the store takes it. */
#pragma once

#include "common/wire/image_store.h"

#define DRAFT_SOURCE "source"      /* what was fetched, or what the archive held */
#define DRAFT_LAYERS IMAGES_LAYERS /* those that the store lacks */
#define DRAFT_STORED "stored"      /* where the store's layers are shown */
#define DRAFT_RECORD "record"

#define IMAGE_BYTES_MAX (64 * GIB)
#define IMAGE_TOO_LARGE "it is over the limit of 64 GiB"
#define IMAGE_ENTRIES_MAX 2000000
