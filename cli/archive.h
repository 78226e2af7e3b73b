/*
 * Host files to and from tar streams. Both return an exit status, and log what they leave out. An
 * error has errnum EPIPE if the fault lies at the stream's other end.
 */
#pragma once

#include "common/base/pack.h"

#define EXIT_INCOMPLETE 1

struct packing {
	const char *source;
	const char *name;     /* of the top entry */
	pack_chooser *choose; /* may be NULL */
	void *context;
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
	bool keeps_folders_open; /* to their owner, whatever their modes */
};

/* Opens the folder that holds a simplified path in `directory`. A link on the way is ENOTDIR. */
int path_open_parent(const char *directory, const char *path, bool makes_folders);

/* The archive is hostile: nothing outside that one name is written, and no link out of it is made
 * or followed. */
int archive_extract(int in_fd, const struct extraction *to, struct error *err);

/* For another sandbox, with a new name for the top entry. No name that comes out leads elsewhere.
 */
int archive_rename(int in_fd, const char *name, int out_fd, struct error *err);
