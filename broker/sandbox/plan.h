/* Turns what policy has granted into what a launcher and a runner are told. */
#pragma once

#include "broker/broker.h"
#include "broker/tenant/account.h"

struct plan {
	char id[ID_LENGTH + 1];
	char instance[ID_LENGTH + 1]; /* empty unless it is resumed: its launcher's id */
	struct sandbox_config config;
	const struct person *person; /* whom {user} stands for */
	uint64_t uid, gid;
	bool may_be_spare; /* now, or after a reset */
};

int plan_choose_user(struct plan *plan, struct error *err);

/* The engine's socket. NULL for a Podman that is to be found or started. */
const char *plan_socket(const struct profile *profile, uint64_t backend);

/* The results borrow from the plan and the arena. */
int plan_launch(const struct plan *plan, struct arena *arena, struct launch *launch,
		struct error *err);
int plan_setup(const struct plan *plan, struct arena *arena, struct setup *setup,
	       struct error *err);

/* The engine's runtime for it, which binds an image that a client names too. Empty for the default.
 */
static inline const char *plan_runtime(const struct plan *plan)
{
	return backend_has_runtimes(plan->config.backend) ? plan->config.profile->runtime ?: ""
							  : "";
}
