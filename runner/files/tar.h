/* Directory trees as tar streams, so that no program is needed from the image. */
#pragma once

#include <limits.h>

#include "common/base/tar.h"

/* To standard output, in GNU's format. The top entry has the path's last name. */
int tar_pack(const char *path, uint64_t max_bytes, struct error *err);

struct tar_entry {
	struct archive_entry *header; /* the reader's, until the next entry */
	/* Both are relative, and have no "..". The second is empty unless it is a hard link. */
	char name[PATH_MAX], hard_link[PATH_MAX];
};

/* For archive_read_free(). The archive may be compressed. */
struct archive *tar_open(int fd, struct error *err);

/* Touches no file. 1 for an entry; 0 at the archive's end. */
int tar_next(struct archive *tar, struct tar_entry *entry, struct error *err);

struct unpacking {
	bool keeps_types; /* it replaces nothing with a file of another type */
	bool is_exact;    /* set-id bits stay */
	/* May give an entry another name. 0 leaves it out, and -1 is a failure. May be NULL. */
	int (*place)(char name[static PATH_MAX], struct error *err);
};

/* From standard input into a directory, which is made if need be. On success it is on the disk. */
int tar_unpack(const char *directory, struct unpacking how, struct error *err);
