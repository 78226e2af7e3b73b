#pragma once

#include "broker/policy/policy.h"

/* That each credential's value, and each egress_ca, can be used. It keeps none of them. */
int secrets_check(const struct policy *policy, struct error *err);

/* Has a proxy make the server's CA, if this policy or a later one could need it. */
int secrets_make_authority(struct policy *policy, struct server *server, struct error *err);
