/* Holds everything to the policy: a new one, or the one that a new core starts with. */
#pragma once

#include "broker/core/requests/request.h"

/* Has the monitor read the policy again, and answers the request with how that went. */
int reload_ask(struct request *request, struct error *err);

/* Takes RELOAD, with the policy's journal if there is one. The store may have yet to list the
 * workspaces. */
int reload_take(const struct msg *msg, bool has_workspaces, struct error *err);

void reload_check_sandboxes(void);
