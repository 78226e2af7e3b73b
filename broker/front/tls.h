/* The certificate and key. The broker only reads them; it has no TLS library. */
#pragma once

#include "broker/policy/policy.h"

/* Fills in the policy's `tls`, if it has one, and has a child show that the pair can be used. */
int tls_load(struct policy *policy, struct error *err);
