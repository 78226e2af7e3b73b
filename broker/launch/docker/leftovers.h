/* Removing a sandbox's container: by its launcher, or by a sweep after that one's death. */
#pragma once

#include "broker/launch/docker/engine.h"

/* Returns 1 once it is gone, or 0 if it was not there. */
int leftovers_remove_container(const struct engine *engine, const char *sandbox_id,
			       struct error *err);

int leftovers_sweep(const struct launch *spec, struct error *err);
