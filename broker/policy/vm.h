/* The keys of a `vm` profile, and what a VM takes from the host beyond its jobs' limits. */
#pragma once

#include "broker/policy/policy.h"
#include "broker/policy/reader.h"

/* The guest adds /workspace, and Docker's socket and settings. */
#define VM_MOUNTS_MAX (MOUNTS_MAX - 3)

/* Gives the defaults that depend on other keys, and refuses what cannot work. */
int vm_settle(struct reader *reader, const struct node *node, struct profile *profile);

/* The least that a request can lower `memory` to. */
uint64_t vm_least_memory(const struct profile *profile);
