/* Kept workspaces' directories and records. Whatever is slow is left to a launcher or a sweep. */
#pragma once

#include "common/wire/message.h"

/* Gives a WORKSPACE for each. `directory` is only for messages, since it is the working one. */
int workspaces_list(const char *directory, void (*take)(const struct msg *msg), struct error *err);

int workspaces_change(const struct msg *msg, struct error *err);
