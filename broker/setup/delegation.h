/* On cgroup v2, gets the broker a cgroup of its own to divide. Runs once, before it serves. */
#pragma once

#include "common/wire/message.h"

/* Sets the server's cgroup_parent, or else its cgroup_problem. On version 1 it does neither. */
void delegation_claim(struct server *server);
