/* Everything that Cordon asks of the engine for a new container. */
#pragma once

#include "broker/launch/docker/image_files.h"
#include "common/base/json.h"
#include "common/wire/message.h"

#define HANDOFF_NAME "door"
#define BLANK_NAME "blank"

/* For the host's cgroup. gVisor needs several threads for each of a sandbox's, and its own. */
static inline uint64_t settings_host_pids(const struct launch *launch)
{
	uint64_t pids = launch->limits.pids;

	return runtime_is_gvisor(launch->runtime) ? MIN(8 * pids + 256, 1 << 22) : pids;
}

/* Without root, Podman would map this uid to another, which cannot use its files. */
static inline bool settings_keep_id(const struct launch *launch)
{
	return geteuid() != 0 && launch->uid == geteuid();
}

/*
 * The body of a create request. `image` is the engine's description of it, and `identity_dir`
 * holds the identity files, the handoff socket and an empty file.
 */
json_t *settings_for_container(const struct launch *launch, const json_t *image,
			       const struct image_files *files, const char *identity_dir,
			       bool is_podman, struct error *err);
