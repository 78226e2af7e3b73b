/*
 * What a valid policy needs and this host lacks. Each is only a warning: it may be there by the
 * time that it is used, and one profile's trouble must not hold up the others, or a revocation.
 */
#pragma once

#include "broker/policy/policy.h"

#define CLEAR_KEYS_WARNING                                                                         \
	"keys cross the network in the clear; set `tls` in a policy, or put a TLS proxy in front"

/* Mounts, images and engines. It changes nothing, and waits only a few seconds in all. */
void warn_of_missing(const struct policy *policy);

void warn_of_clear_keys(const struct policy *policy);
