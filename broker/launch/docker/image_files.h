/* What our mounts would hide of an image that an engine has: its accounts, and its files where a
 * sandbox has a directory of its own. */
#pragma once

#include "broker/launch/docker/engine.h"
#include "common/wire/directories.h"
#include "common/wire/identity.h"

struct image_files {
	struct buffer accounts[ACCOUNT_LISTS]; /* one that cannot be had stays empty */
	struct directories hidden;             /* at first, all of the sandbox's */
	int archives[DIRECTORIES_MAX];         /* of those, in `directory` under their names */
	bool may_come_late; /* the engine did not answer, and may still be making the container */
};

/*
 * It makes a container with no mounts, under the sandbox's name, and removes it unstarted. That is
 * remembered for each image, unless it has such files. After a failure the container may exist.
 */
int image_files_find(struct image_files *files, const struct engine *engine,
		     const struct launch *launch, const json_t *image, const char *directory,
		     struct error *err);

/* Gives the archives' space back, though they are still mounted. */
void image_files_empty(struct image_files *files);

void image_files_done(struct image_files *files);
