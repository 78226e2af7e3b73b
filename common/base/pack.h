/* Packs trees of files as tar would, with their links, holes and times. */
#pragma once

#include <limits.h>

#include "common/base/tar.h"

/* For gVisor, which does not say where a file's holes are. */
extern bool pack_reads_for_holes;

struct packer;

/* Whether to pack this entry as it is. It may add others in its place. */
typedef bool pack_chooser(struct packer *packer, const char *path, const char *name);

struct packer {
	struct tar_writer tar;
	pack_chooser *choose;                  /* may be NULL */
	void (*on_left_out)(const char *path); /* of a socket or a device; may be NULL */
	bool meets_files_twice;                /* so that any file may need to be linked to */
	void *context;

	void *first_names; /* a search tree */
	size_t unread;
	struct error first_unread;
};

/*
 * A link that `path` itself names is followed, unless the archive is exact. What cannot be read
 * fails only at the end.
 */
void pack_tree(struct packer *packer, const char *path, const char *name);
void pack_text(struct packer *packer, const char *name, const char *text);

/* Fails the archive, but lets the rest of it be packed. */
void pack_note_unread(struct packer *packer, const struct error *err);

/* Frees what the packer holds. On failure `tar.err` names the file. */
int pack_finish(struct packer *packer);
