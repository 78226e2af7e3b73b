/* Erasing kept workspaces that the broker has marked as removed, once no launcher has them. */
#pragma once

#include "common/wire/message.h"

/* Closes the launch's workspace, if it has one, and erases it if it has been removed meanwhile. */
void erase_own_workspace(const struct launch *launch);

int erase_sweep(const struct launch *spec, struct error *err);
