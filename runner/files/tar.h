/*
 * Directory trees as tar streams, so that no program is needed from the image. libarchive would
 * bring seven libraries into a static executable that every sandbox runs.
 */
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
	TAR_HARD_LINK = '1',
	TAR_SYMLINK = '2',
	TAR_DIRECTORY = '5',
	TAR_FIFO = '6',
	TAR_PAX_GLOBAL = 'g',
	TAR_PAX = 'x',
	TAR_LONG_LINK = 'K', /* GNU */
	TAR_LONG_NAME = 'L', /* GNU */
};

/* Extension headers fill in parts of it ahead of the entry's own header. */
struct tar_entry {
	char name[PATH_MAX], link[PATH_MAX];
	char type;
	mode_t mode;
	time_t mtime;
	uint64_t size;
	bool has_size;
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

/*
 * Reads standard input up to the next entry's content, and touches no file. 1 for an entry, whose
 * name and hard link are relative and have no ".."; 0 at the archive's end.
 */
int tar_read_entry(struct tar_entry *entry, struct error *err);

/* From standard input (ustar, GNU or pax) into a directory, which is made if need be. */
int tar_unpack(const char *directory, struct error *err);
