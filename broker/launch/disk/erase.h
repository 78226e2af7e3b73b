/* Removing what was on disk for a sandbox: by its launcher, or by a sweep. */
#pragma once

#include "common/wire/message.h"

/* A launcher's own directory is cordon-SERVER-ID and this. It has an entry for each place. */
#define HOLDER_SUFFIX ".disk"

/* Where those are made. */
static inline const char *holders_dir(const struct launch *launch)
{
	return *launch->workspaces_dir ? launch->workspaces_dir : launch->temporary_dir;
}

/* Unmounts what is mounted in it. A sandbox that has such a mount of its own keeps that. */
int erase_holder(const char *path, struct error *err);

/* Only if the broker has marked that workspace as removed, and no launcher has it. */
void erase_own_workspace(const struct launch *launch);

/* Both of those, for whatever a launcher has not. */
int erase_sweep(const struct launch *place, struct error *err);
