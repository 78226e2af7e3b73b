/* Turns what the policy allows into what a launcher and a runner are told. */
#pragma once

#include "broker/policy/decide.h"

struct spec {
	const struct server *server;
	const struct policy *policy;
	const struct start *start;
	const struct person *person; /* whom {user} stands for */
	struct sandbox_config config;
	uint64_t uid, gid;
};

/* Returns 1 if the sandbox is to have a uid of its own, which the caller takes from `range`. */
int spec_choose_user(struct spec *spec, struct uid_range *range, struct error *err);

/* The engine's socket. NULL for a Podman that is to be found or started. */
const char *spec_socket(const struct policy *policy, const struct profile *profile,
			uint64_t backend);

/* The results borrow from the spec and the arena. */
int spec_launch(const struct spec *spec, struct arena *arena, struct launch *launch,
		struct error *err);
int spec_setup(const struct spec *spec, struct arena *arena, struct setup *setup,
	       struct error *err);
