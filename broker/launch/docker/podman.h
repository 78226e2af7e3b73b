/* Podman has no daemon, so most hosts that have it have no socket for it. */
#pragma once

#include "common/base/error.h"
#include "common/base/io.h"

struct podman {
	char socket[PATH_MAX];
	pid_t service; /* 0 unless it is our own */
};

/* Finds this user's usual socket, or starts a service for this launch alone. */
int podman_provide(struct podman *podman, struct error *err);

/* Ends that service, if there is one. */
void podman_stop(struct podman *podman);
