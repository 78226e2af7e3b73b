/* Podman has no daemon, so most hosts that have it have no socket for it. */
#pragma once

#include "broker/launch/program.h"

struct podman {
	char socket[PATH_MAX];
	bool is_own;
	struct program service;
};

/* Finds this user's usual socket, or starts a service for this launch alone. */
int podman_provide(struct podman *podman, const struct launch *launch, struct error *err);

/* Ends that service, if there is one. */
void podman_stop(struct podman *podman);
