/*
 * A launcher's directories on the host: of a container's start-up files, of a Podman service, and
 * of a sandbox's space on disk. Each one's name starts with LAUNCH_NAME().
 */
#pragma once

#include "common/wire/message.h"

/* Not state_dir, since a socket's path must be short. */
#define PODMAN_SERVICES_DIR "/tmp"

/* Ends the name of the one for space on disk, which has an entry for each mount. */
#define DISK_DIR_SUFFIX ".disk"

/* Where that one is made. */
static inline const char *disk_dirs_parent(const struct launch *launch)
{
	return *launch->workspaces_dir ? launch->workspaces_dir : launch->temporary_dir;
}

/* Unmounts what is mounted in it. A sandbox that has such a mount of its own keeps that. */
int directory_remove(const char *path, struct error *err);

/* For one in which nothing is mounted. */
int directory_remove_tree(const char *path, struct error *err);

/* Removes those whose launchers have gone. */
int directories_sweep(const struct launch *spec, struct error *err);
