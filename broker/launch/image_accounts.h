/* The /etc/passwd and /etc/group of an image that an engine has, which ours are to include. */
#pragma once

#include "broker/launch/docker/engine.h"
#include "common/wire/identity.h"

/*
 * Our mounts hide them, so the first launcher to use an image makes a container without those,
 * under the sandbox's name, and removes it unstarted. A list that cannot be had stays empty. Fails
 * only if the engine does not answer or cannot remove it, and then the container may exist.
 */
int image_accounts_find(const struct engine *engine, const struct launch *launch,
			const json_t *image, struct buffer lists[static ACCOUNT_LISTS],
			struct error *err);
