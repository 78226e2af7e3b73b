/* An image's layers, or a snapshot's, as one tree, with a layer for jobs to write if they may. */
#pragma once

#include "common/wire/image_store.h"
#include "common/wire/message.h"
#include "common/wire/state_dir.h"

#define LAYERS_PATH(launch) FORMAT("%s/" IMAGES_DIR "/" IMAGES_LAYERS, (launch)->state_dir)

/* Each member is a directory. */
struct overlay {
	int store, layers[IMAGE_LAYERS_MAX + SNAPSHOT_LAYERS_MAX]; /* the lowest first */
	size_t count;                                              /* 0 if there is no image */
	int disk, upper, work; /* -1 unless the root is writable */
	bool maps_owners, is_kept;
	bool keeps_links; /* a write by one name of a lower file shows by its others */
};

/* Takes what it needs of the host's, before the stage can hide that. `layers` may be NULL. */
int overlay_open(struct overlay *overlay, const struct launch *launch, const json_t *layers,
		 int owners, struct error *err);

/* Makes a directory of the host's the only layer, for a root with no image. "" gives none. */
void overlay_open_directory(struct overlay *overlay, const char *path);

/* Adds the content of an image's file, if that is a regular one with no link on the way. */
void overlay_read(const struct overlay *overlay, const char *path, size_t limit,
		  struct buffer *content);

/* Once there is a stage. */
int overlay_prepare(struct overlay *overlay, const struct launch *launch, const json_t *layers,
		    struct error *err);

/* Gives it the upper layer of this name in its `disk`. Sets errno. */
int overlay_add_upper(struct overlay *overlay, const char *name);

/* `top` goes over its layers, and may be NULL. It changes the current directory. */
int overlay_mount(const struct overlay *overlay, const char *top, const char *point,
		  struct error *err);
