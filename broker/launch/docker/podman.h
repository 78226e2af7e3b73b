/* Podman has no daemon, so most hosts that have it have no socket for it. */
#pragma once

#include "broker/launch/docker/engine.h"

/* Not state_dir, since a socket's path must be short. */
#define PODMAN_SERVICES_DIR "/tmp"
#define PODMAN_SOCKET_NAME "socket"

/* Sets the engine's socket: this user's usual one, or that of a service for this launch alone. */
int podman_provide(struct engine *engine, struct error *err);

/* Ends that service, if there is one. */
void podman_dismiss(struct engine *engine);
