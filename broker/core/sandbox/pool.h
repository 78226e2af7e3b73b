/* Keeps each profile's `pool` of spares full, as far as the host has room. */
#pragma once

#include "broker/core/sandbox/sandbox.h"

/* Begins to fill the pools of the present policy, having ended every spare of an earlier one. */
void pool_follow_policy(void);

/* As lifecycle_observer: a spare may have gone, or there may be room for one. */
void pool_observe(const struct sandbox *sandbox, const struct error *cause);

int pool_init(struct error *err);
