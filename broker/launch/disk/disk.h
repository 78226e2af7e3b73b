/*
 * A sandbox's spaces, where they are on disk: under root an image each, and otherwise a plain
 * directory. To a driver, the directories in them are more writable mounts.
 */
#pragma once

#include "common/wire/directories.h"

/* Puts those mounts before the profile's. It makes nothing, and its memory is static. */
int disk_add_mounts(struct launch *launch, struct error *err);

/*
 * Makes one space's directories, or gives them their modes and owner back. A job can change a mode,
 * which must not lock its tenant out; but not replace the directory.
 */
int disk_make_directories(int parent, const struct directories *all, enum space space, uint64_t uid,
			  uint64_t gid, struct error *err);

/* Adds them, and makes their sources. Always call disk_release(). */
int disk_provide(struct launch *launch, struct error *err);

/* How many of the launch's mounts those are. */
size_t disk_mount_count(void);

/* The top of that space, if it is on disk; or NULL. */
const char *disk_of(enum space space);

/* For drivers, once the sandbox has its own mounts: nothing is then left to outlast it. */
void disk_withdraw(void);

/* When the sandbox has gone. */
void disk_release(const struct launch *launch);
