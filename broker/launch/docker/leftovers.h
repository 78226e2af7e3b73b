/*
 * Removing what a launcher made for a container: by that launcher, or by a sweep after its
 * death.
 */
#pragma once

#include "broker/launch/docker/engine.h"

/* One of a container's start-up files, or of a Podman service. */
void leftovers_remove_directory(const char *path);

/* Returns 1 once it is gone, or 0 if it was not there. */
int leftovers_remove_container(const struct engine *engine, const char *sandbox_id,
			       struct error *err);

/* Those that leftovers_remove_directory() was not called for. It needs no engine. */
void leftovers_sweep_directories(const struct launch *place);

int leftovers_sweep(const struct launch *place, struct error *err);
