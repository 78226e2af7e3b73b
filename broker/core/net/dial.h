/* Egress. A proxy resolves and connects, and the log has each step before it is taken. */
#pragma once

#include "broker/core/net/tunnels.h"

/* In time the runner gets CONNECTED, or a CLOSE that says why not. */
void dial_start(struct end *end, const char *host, uint64_t port);

/* Answers a runner's ASK_NAME from the rules alone. */
int dial_answer_name(struct sandbox *sandbox, const struct msg *msg, struct error *err);

/* After a reload. Closes the end if it would now be refused, or is not yet connected. */
void dial_follow_policy(struct end *end);
