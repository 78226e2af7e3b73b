/*
 * Trees of files, into and out of a sandbox. The copies return an exit status, as archive.h has it.
 */
#pragma once

#include "cli/archive.h"

bool tree_is_directory(const char *sandbox, const char *path);

/* True only if the server says so, of a sandbox that is there. */
bool tree_is_missing(const char *sandbox, const char *path);

int tree_upload(const struct packing *from, const char *sandbox, const char *directory,
		struct error *err);
int tree_download(const char *sandbox, const char *path, const struct extraction *to,
		  struct error *err);
