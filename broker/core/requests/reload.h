/* Holds everything to the policy: a new one, or the one that a new core starts with. */
#pragma once

#include "common/wire/message.h"

/* Takes RELOAD, with the policy's journal if there is one. The store may have yet to list the
 * workspaces. */
int reload_take(const struct msg *msg, bool has_workspaces, struct error *err);

void reload_check_sandboxes(void);
