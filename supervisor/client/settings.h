/* The part of the policy that the supervisor applies. A reload changes it. */
#pragma once

#include "common/wire/message.h"

extern struct settings {
	bool is_keyless;
	struct strings origins;
	const char *api_prefix, *preview_domain;
	bool has_tools_route, is_draining;
	uint64_t generation; /* counts the changes */
	struct arena arena;
} settings;

int settings_update(const struct configuration *configuration, struct error *err);
