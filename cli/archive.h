/*
 * Host files to and from tar streams. Both return an exit status, and log what they leave out. An
 * error has errnum EPIPE if the fault lies at the stream's other end.
 */
#pragma once

#include "common/base/error.h"

#define EXIT_INCOMPLETE 1

struct packing {
	const char *source;
	const char *name; /* of the top entry */
	/*
	 * May be NULL. Whether to pack the entry; as a file of this `content`, if it allocates one.
	 * `below` is what follows the source's own path in `path`.
	 */
	bool (*choose)(const char *path, const char *below, char **content);
};

int archive_pack(const struct packing *packing, int out_fd, struct error *err);

/* Each entry is charged this beside its size, so that empty ones are limited too. */
#define ENTRY_COST_BYTES 512

struct extraction {
	const char *directory;
	const char *name; /* what the top entry becomes there, whatever the archive calls it */
	uint64_t *room;   /* the bytes that may still be written; or NULL */
	bool leaves_out_git;
	bool keeps_types; /* fails where it would replace something with a file of another type */
};

/* A relative path without "." and empty parts, which the caller frees. NULL if it has a "..". */
char *path_simplify(const char *path);

/* Opens the folder that holds such a path in `directory`. A link on the way is ENOTDIR. */
int path_open_parent(const char *directory, const char *path, bool makes_folders);

/* The archive is hostile: nothing outside that one name is written, and no link out of it is made
 * or followed. */
int archive_extract(int in_fd, const struct extraction *to, struct error *err);
