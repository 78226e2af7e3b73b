/*
 * A workspace's record names its tenant, and a name can be given to someone else. So the server
 * stores which keys, users and groups each name had, and a tenant that has none of them is a new
 * one. The earlier tenant's workspaces and snapshots are withheld from it.
 */
#pragma once

#include "common/base/error.h"

/* Takes the next piece of what the store has. */
int owners_load(struct slice piece, struct error *err);

/* After that, and after each reload: sets each one's `is_withheld`. */
int owners_follow_policy(struct error *err);
