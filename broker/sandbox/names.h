/*
 * Which names each tenant's sandboxes have had, across restarts, so that a tool's caller is told
 * when a name stands for a new sandbox. The file is a table of hashes, of fixed size. A collision
 * or a failure costs a notice and nothing more.
 */
#pragma once

#include "broker/tenant/account.h"

/* `server` sets apart the servers that share the directory, and must last. */
void names_open(const char *directory, const char *server);

void names_add(const struct account *account, const char *name);
bool names_contain(const struct account *account, const char *name);
