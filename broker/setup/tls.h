/* The certificate and key. Only the supervisor has a TLS library. */
#pragma once

#include "broker/policy/policy.h"

/* Reads the policy's `tls` files, if it has any, and has a child show that the pair can be used. */
int tls_load(struct policy *policy, struct error *err);
