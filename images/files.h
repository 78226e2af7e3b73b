/* Whole trees of hostile files. No link in one is followed. */
#pragma once

#include "common/base/error.h"

/* On disk, of as much as can be read. */
uint64_t files_size(const char *path);

/* One that is missing counts as removed. */
int files_remove(const char *path, struct error *err);
