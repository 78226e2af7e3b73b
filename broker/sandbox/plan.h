/* Turns what policy has granted into what a launcher and a runner are told. */
#pragma once

#include "broker/broker.h"
#include "broker/tenant/account.h"

struct plan {
	char id[ID_LENGTH + 1];
	struct grant grant;
	const struct person *person; /* whom {user} stands for */
	uint64_t uid, gid;
};

int plan_choose_user(struct plan *plan, struct error *err);

/* The engine's socket. NULL for a Podman that is to be found or started. */
const char *plan_socket(const struct profile *profile, uint64_t backend);

/* The results borrow from the plan and the arena. */
int plan_launch(const struct plan *plan, struct arena *arena, struct launch *launch,
		struct error *err);
int plan_setup(const struct plan *plan, struct arena *arena, struct setup *setup,
	       struct error *err);
