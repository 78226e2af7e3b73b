/* What `cordon mcp --deploy` means, from the DOCKER_SANDBOX variables. A flag wins over one. */
#pragma once

#include "cli/options.h"

/*
 * Fills in the options. Their `name` stays NULL for a VM that is this process's alone. A named one
 * is stopped or removed when its last owner goes if `ends_with_owners` is set.
 */
int deploy_configure(struct options *options, bool *ends_with_owners, struct error *err);
