/* Turns what policy has granted into what a launcher and a runner are told. */
#pragma once

#include "broker/broker.h"
#include "broker/policy/decide.h"

struct plan {
	char id[ID_LENGTH + 1];
	struct grant grant;
	uint64_t uid, gid;
};

int plan_choose_user(struct plan *plan, struct error *err);

/* The results borrow from the plan and the arena. */
int plan_launch(const struct plan *plan, struct arena *arena, struct launch *launch,
		struct error *err);
int plan_setup(const struct plan *plan, struct arena *arena, struct setup *setup,
	       struct error *err);
