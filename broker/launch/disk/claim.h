/*
 * A kept workspace in a cluster is a persistent volume claim. Its directory on the server has only
 * a file that says where that is, so that it can be erased whatever has become of its profile.
 */
#pragma once

#include "common/wire/message.h"

/* Without the server's id, which changes when state_dir is moved. */
#define CLAIM_NAME(workspace_id) FORMAT("cordon-%s", (workspace_id))

/* Makes the claim of a new workspace, and finds that of a used one. `directory` is locked. */
int claim_provide(const struct launch *launch, int directory, bool is_new, struct error *err);

/* Does nothing for a workspace of another kind. */
int claim_erase(int directory, const char *workspace_id, struct error *err);
