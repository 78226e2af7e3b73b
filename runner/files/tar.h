/* Directory trees as tar streams, so that no program is needed from the image. */
#pragma once

#include <limits.h>

#include "common/base/error.h"

#define TAR_BLOCK 512

/* POSIX ustar. */
struct tar_header {
	char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8];
	char type;
	char link[100], magic[8], user[32], group[32], major[8], minor[8], prefix[155], padding[12];
};

enum tar_type {
	TAR_FILE = '0',
	TAR_SYMLINK = '2',
	TAR_DIRECTORY = '5',
	TAR_FIFO = '6',
	TAR_PAX = 'x',
	TAR_LONG_LINK = 'K', /* GNU */
	TAR_LONG_NAME = 'L', /* GNU */
};

static inline size_t tar_padding(uint64_t size)
{
	return (TAR_BLOCK - size % TAR_BLOCK) % TAR_BLOCK;
}

/* The sum of the bytes, with the checksum's own field counted as spaces. */
static inline uint64_t tar_checksum(struct tar_header header)
{
	uint64_t sum = 0;

	memset(header.checksum, ' ', sizeof(header.checksum));
	for (size_t i = 0; i < sizeof(header); i++)
		sum += ((const uint8_t *)&header)[i];
	return sum;
}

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

/* From standard input into a directory, which is made if need be. On success it is on the disk. */
int tar_unpack(const char *directory, bool keeps_types, struct error *err);
int tar_unpack_except(const char *directory, bool (*is_skipped)(const char *name),
		      struct error *err);
