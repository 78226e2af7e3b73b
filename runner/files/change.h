/* What rm -r, mv -T and mkdir -p do, for an image that has none of them. */
#pragma once

#include "common/base/error.h"

/* Neither follows a link that it is given. Both refuse a mount, and a directory that holds one. */
int change_delete(const char *path, struct error *err);
int change_move(const char *from, const char *to, struct error *err);

int change_make_directory(const char *path, struct error *err);
