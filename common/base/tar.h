/*
 * Writes tar streams in GNU's format, for the runner and for the `cordon` command. libarchive's
 * writer has holes and fractions of a second only in pax, where it marks a name that is not ASCII
 * with a keyword that GNU tar warns of.
 */
#pragma once

#include <sys/types.h>
#include <time.h>

#include "common/base/error.h"

#define TAR_BLOCK 512

struct tar_header {
	char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8];
	char type;
	char link[100], magic[8], user[32], group[32], major[8], minor[8];
	union {
		char prefix[155]; /* POSIX */
		struct {          /* GNU */
			char unused[41], extents[4][24], has_more, real_size[12];
		};
	};
	char padding[12];
};

enum tar_type {
	TAR_FILE = '0',
	TAR_HARD_LINK = '1',
	TAR_SYMLINK = '2',
	TAR_DIRECTORY = '5',
	TAR_FIFO = '6',
	TAR_PAX = 'x',
	TAR_LONG_LINK = 'K',
	TAR_LONG_NAME = 'L',
	TAR_SPARSE = 'S'
};

/* A part of a file that is no hole. All but a file's last are of whole blocks. */
struct extent {
	uint64_t offset, size;
};

struct tar_member {
	enum tar_type type;
	const char *name, *link; /* the second may be NULL */
	mode_t mode;
	struct timespec mtime;
	uint64_t size;
	/* For TAR_SPARSE. Only their bytes follow the header. */
	const struct extent *extents;
	size_t extent_count;
};

struct tar_writer {
	int fd;
	uint64_t max_bytes;
	struct error *err; /* its errnum is EPIPE if the reader has gone */
	bool is_exact;     /* for an owner's own files: set-id bits stay, and no mode hides one */
	uint64_t size;
	bool has_failed; /* nothing more is then written */
	size_t held_size;
	uint8_t held[64 * KIB];
};

/* The sum of the bytes, with the checksum's own field counted as spaces. */
uint64_t tar_checksum(struct tar_header header);

/* Returns how many bytes of content must follow, or -1. */
int64_t tar_write_header(struct tar_writer *tar, const struct tar_member *member);
int tar_write(struct tar_writer *tar, const void *bytes, size_t size);

/* Fewer than `size` only at the file's end. If reading fails, errno is set but not `err`. */
int64_t tar_write_from(struct tar_writer *tar, int fd, struct extent extent);

/* Unless it `is_whole`, the archive gets no end blocks, which tells its reader so. */
int tar_finish(struct tar_writer *tar, bool is_whole);
