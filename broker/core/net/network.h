/* A sandbox's connections and ports, as a whole. */
#pragma once

#include "broker/core/sandbox/sandbox.h"

/* Takes ASK_NAME, and any message with a tunnel's id. -1 if the runner broke the protocol. */
int network_from_runner(struct sandbox *sandbox, const struct msg *msg, struct error *err);

/* After a reload: ends what the policy no longer allows. */
void network_follow_policy(struct sandbox *sandbox);

/* Ends all of it, with no word to the runner. */
void network_free(struct sandbox *sandbox);
