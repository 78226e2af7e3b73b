/* `credentials`: where each value is, and where it may go. No value is in a policy. */
#pragma once

#include "broker/policy/policy.h"
#include "broker/policy/reader.h"

key_reader read_secrets; /* struct secrets */

/* The tenant's, and those of the profile that have other names. Returns how many. */
size_t secrets_in_force(const struct tenant *tenant, const struct profile *profile,
			const struct secret *found[static SECRETS_IN_FORCE_MAX]);

/* Those of each profile and then of each tenant; NULL past the last. */
const struct secrets *policy_secrets_at(const struct policy *policy, size_t index);

/* Takes a name, or NAME=VALUE. */
bool policy_has_secret_in(const struct policy *policy, const char *variable);
