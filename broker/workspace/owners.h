/*
 * A workspace's record names its tenant, and a name can be given to someone else. So the server
 * stores which keys, users and groups each name had, and a tenant that has none of them is a new
 * one. The earlier tenant's workspaces are withheld from it.
 */
#pragma once

#include "broker/policy/policy.h"

#define OWNERS_FILE "owners.json"

/* Before this policy takes effect. Unless it fails, each workspace's `is_withheld` follows it. */
int owners_follow(const struct policy *policy, struct error *err);
