/* What differs between the hosts that an engine runs on, and has to be in a container's settings.
 */
#pragma once

#include "broker/launch/docker/engine.h"

/* Whether the engine is a Docker without root, whose containers' root is our own user. */
bool host_has_our_rootless_docker(const struct engine *engine);

/* Adds to the failure of a start what the engine says of itself, if that can explain it. */
void host_explain_failure(const struct engine *engine, struct error *err);

/* Lets a container that SELinux confines read a file of our own making. */
void host_label_for_containers(const char *path);

/* False if systemd has kept this cgroup controller from our user, and so from their Podman. */
bool host_delegates(const char *controller);

/* Docker's ReadonlyPaths: its own defaults, and the cgroups. */
json_t *host_read_only_paths(void);

/* Where Podman would put the host's files unasked. Each path is true if it is a directory. */
json_t *host_podmans_own_mounts(void);
