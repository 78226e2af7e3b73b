#pragma once

#include "broker/launch/docker/engine.h"

/* How long Podman may work on an image's files in silence. */
#define IMAGE_WORK_MAX_MS (30 * MINUTE_MS)

/*
 * What the engine knows of the launch's image, after pulling it if need be and allowed. A
 * credential helper needs the capabilities to leave root, which this gives up before it pulls.
 */
json_t *pull_if_missing(const struct engine *engine, const struct launch *launch,
			struct error *err);

/* Never pulls. Returns as engine_call() does. */
int pull_inspect(const struct engine *engine, const char *name, json_t **image, struct error *err);
