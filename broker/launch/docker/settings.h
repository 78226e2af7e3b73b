/* Everything that Cordon asks of the engine for a new container. */
#pragma once

#include "common/base/json.h"
#include "common/wire/message.h"

#define BLANK_NAME "blank"

/*
 * The body of a create request. `image` is the engine's description of it, and `identity_dir`
 * holds the identity files, the door and an empty file.
 */
json_t *settings_for_container(const struct launch *launch, const json_t *image,
			       const char *identity_dir, bool is_podman, struct error *err);
