/* A snapshot's layers, below a local sandbox's own directories. It runs in the builder. */
#pragma once

#include "broker/launch/local/overlay.h"
#include "broker/launch/local/parts.h"
#include "common/wire/directories.h"

struct snapshot {
	const struct launch *launch;
	int store;    /* -1 if the sandbox has no layers */
	int disks[2]; /* the top of each space, if that is on disk; or -1 */
};

/* Takes what it needs of the host's, before the stage can hide that. */
int snapshot_open(struct snapshot *snapshot, const struct launch *launch, int owners,
		  struct error *err);

/*
 * Once there is a stage. Adds its layers to the root's, and makes an overlay for each directory
 * that it has files in. Fills in the parts, with no snapshot too.
 */
int snapshot_mount(const struct snapshot *snapshot, const struct directories *directories,
		   struct overlay *root, struct parts *parts, struct error *err);
