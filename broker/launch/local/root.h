/* Puts a local sandbox's root together. It runs in the builder, which is still root: see first.h.
 */
#pragma once

#include "broker/launch/local/layout.h"
#include "broker/launch/local/parts.h"

/* Each is a user namespace that serves as a map, or -1. */
struct owners {
	int layers;   /* from an image's ids to the sandbox's */
	int mounts;   /* from the profile's `user` to the jobs' root */
	int snapshot; /* from a snapshot's ids to the sandbox's */
};

/* All of it but for the pieces that follow links. Returns the root, or -1. */
int root_build(const struct layout *layout, const struct launch *launch, struct owners owners,
	       struct parts *parts, struct error *err);

/* A kept root keeps its first, which its jobs may have written into its files. */
const char *root_host_name(const struct launch *launch);

/* Says that this could not be mounted, from errno. */
int root_refuse_mount(const char *path, struct error *err);

/* Adds those, and makes it the root of the namespace's processes. Nothing else of the host's stays
 * mounted. */
int root_enter(int root, const struct layout *layout, struct error *err);
