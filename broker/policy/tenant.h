/* Reads the policy's `tenants` and `keyless`. */
#pragma once

#include "broker/policy/policy.h"
#include "broker/policy/reader.h"

extern const struct key tenant_keys[];

key_reader read_tenants; /* struct policy */
key_reader read_keyless; /* struct tenant */

/*
 * struct ids. A name that the machine lacks admits nobody, and is only noted: were it an error, a
 * deleted account would keep every revocation in the same policy from taking effect.
 */
key_reader read_ids;

/* The defaults of the one tenant of a policy that names none. */
struct tenant tenant_keyless(void);

/* What two have in common: "key", "uid" or "group"; or NULL. */
const char *tenants_share(const struct tenant *a, const struct tenant *b);
bool keys_overlap(struct strings a, struct strings b);
