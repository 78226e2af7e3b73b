/* Describes files on standard output; see common/wire/entries.h. */
#pragma once

#include "common/base/error.h"
#include "common/base/util.h"

/* Of a link, the link itself. */
int entries_stat(const char *path, struct error *err);

/* Leaves it unflushed. Its fields are empty if there is no such file. */
void entries_print(const char *path);

/* A level at a time, so that a cut listing has what is nearest. Only `path` may be a link. */
int entries_list(const char *path, uint64_t depth, struct error *err);
