/*
 * Removing what a launcher made for a container: by that launcher, or by a sweep after its
 * death.
 */
#pragma once

#include "broker/launch/docker/engine.h"

/* Returns 1 once it is gone, or 0 if it was not there. */
int leftovers_remove_container(const struct engine *engine, const char *sandbox_id,
			       struct error *err);

int leftovers_sweep(const struct launch *place, struct error *err);
