/* Unlike tar, cp never puts a directory in the place of a file, or a file in that of a device. */
#pragma once

#include <sys/stat.h>

#include "common/base/error.h"

/* Fails if something of another type than this S_IF value has the name. */
int file_check_type(int dir, const char *name, const char *shown, mode_t type, struct error *err);
