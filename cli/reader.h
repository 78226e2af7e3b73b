/* Reads an archive that a sandbox has made. libarchive only parses, and undoes no compression. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "common/base/error.h"

struct reader {
	struct archive *tar;
	struct archive_entry *entry;
	unsigned type; /* an AE_IF value; 0 for a hard link */
	struct timespec mtime;
	/* From the top entry, and so empty for that itself. They have no "." or "..". */
	char *below, *linked; /* the second is NULL unless it is a hard link */
};

int reader_open(struct reader *reader, int fd, struct error *err);
void reader_done(struct reader *reader);

/* 1 for an entry; 0 at the archive's end. */
int reader_next(struct reader *reader, struct error *err);

/* 1 for a piece of the entry's content; 0 at its end. Holes lie between the pieces. */
int reader_read(struct reader *reader, struct slice *piece, uint64_t *offset, struct error *err);

/* A relative path without "." and empty parts, which the caller frees. NULL if it has a "..". */
char *path_simplify(const char *path);
