/* For a sandbox that has credentials: a dummy for each, and trust in the proxy's CA. */
#pragma once

#include "common/wire/message.h"

/* Before the job's own variables, which may give a dummy the shape that a client wants. */
int trust_set_dummies(struct strings names);

/*
 * After them. Each variable that names roots then names a copy of those, with the CA added. If no
 * copy can be made the job still runs, and fails to verify those hosts.
 */
void trust_authority(const char *certificate);
