/*
 * Who has started something in a sandbox, so that all of it can end when they are revoked. The
 * runner knows each by a number, which the processes of their jobs carry.
 */
#pragma once

#include "broker/core/sandbox/sandbox.h"

/* Finds the caller's number, or gives them one. */
int starters_add(struct sandbox *sandbox, const struct caller *caller, uint64_t *number,
		 struct error *err);

/* After a reload: ends the processes of each whom the policy has revoked. */
void starters_follow_policy(struct sandbox *sandbox);
