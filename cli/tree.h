/*
 * Trees of files, into and out of a sandbox. The copies return an exit status, as archive.h has it.
 */
#pragma once

#include "cli/archive.h"

bool tree_is_directory(const char *sandbox, const char *path);

/* True only if the server says so, of a sandbox that is there. */
bool tree_is_missing(const char *sandbox, const char *path);

/* Writes its archive to `fd`. `max_bytes` is 0 for no limit. */
int tree_fetch(const char *sandbox, const char *path, int fd, uint64_t max_bytes,
	       struct error *err);

int tree_upload(const struct packing *from, const char *sandbox, const char *directory,
		struct error *err);
int tree_download(const char *sandbox, const char *path, const struct extraction *to,
		  struct error *err);

/* From one sandbox to another, where it is called `name`. */
int tree_pass(const char *from, const char *path, const char *to, const char *directory,
	      const char *name, struct error *err);
