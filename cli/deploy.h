/* What `cordon mcp --deploy` means, from the DOCKER_SANDBOX variables. A flag wins over one. */
#pragma once

#include "cli/options.h"

/* What becomes of a named VM when its last owner goes. */
enum teardown {
	TEARDOWN_NONE,
	TEARDOWN_REMOVE,
	TEARDOWN_STOP
};

/* Fills in the options. Their `name` stays NULL for a VM that is this process's alone. */
int deploy_configure(struct options *options, enum teardown *teardown, struct error *err);
