/* A launcher's directories on the host: of a container's start-up files, or of a Podman service. */
#pragma once

#include "common/wire/message.h"

/* Not state_dir, since a socket's path must be short. */
#define PODMAN_SERVICES_DIR "/tmp"
#define PODMAN_SOCKET_NAME "socket"

void directory_remove(const char *path);

/* Those that directory_remove() was not called for. */
void directories_sweep(const struct launch *place);
