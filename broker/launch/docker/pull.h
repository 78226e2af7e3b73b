#pragma once

#include "broker/launch/docker/engine.h"

/* What the engine knows of the launch's image, after pulling it if need be and allowed. */
json_t *pull_if_missing(const struct engine *engine, const struct launch *launch,
			struct error *err);

/* Never pulls. Returns as engine_call() does. */
int pull_inspect(const struct engine *engine, const char *name, json_t **image, struct error *err);
