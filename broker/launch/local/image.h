/* A local sandbox's image, from the store. Its record is hostile, but for its layers' names. */
#pragma once

#include "broker/launch/launcher.h"

struct image {
	json_t *record; /* NULL if the sandbox has the host's programs instead */
	int lock;       /* the record's file, which keeps its layers in the store */
	bool is_kept;   /* it is the one that a kept root lies on */
};

/* Finds it, if the launch names one and the store has it. Always call image_done(). */
int image_look_up(struct image *image, const struct launch *launch, struct error *err);

/* The same, but one that is missing is pulled, or refused. */
int image_open(struct image *image, const struct launch *launch, struct error *err);

/* A kept root is only the changes to its image, so its workspace gets a copy of the record. */
int image_keep(const struct image *image, const struct launch *launch, struct error *err);

/* Whether its name now stands for another, or for none. */
bool image_is_outdated(const struct image *image, const struct launch *launch);

void image_done(struct image *image);
