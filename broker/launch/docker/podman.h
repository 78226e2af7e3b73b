/* Podman has no daemon, so most hosts that have it have no socket for it. */
#pragma once

#include "broker/launch/docker/engine.h"

/* Sets the engine's socket: this user's usual one, or that of a service for this launch alone. */
int podman_provide(struct engine *engine, struct error *err);

/* Ends that service, if there is one. */
void podman_dismiss(struct engine *engine);
