/* What `cordon mcp --deploy` means, from the DOCKER_SANDBOX variables. A flag wins over one. */
#pragma once

#include "cli/options.h"

/* What becomes of a named VM when its last owner goes. */
enum parting {
	PARTING_NONE,
	PARTING_REMOVE,
	PARTING_STOP
};

/* Fills in the options. Their `name` stays NULL for a VM that is this process's alone. */
int deploy_settle(struct options *options, enum parting *parting, struct error *err);
