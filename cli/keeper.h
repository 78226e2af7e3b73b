/*
 * A named sandbox is shared, and can outlast the commands that own it, so its server belongs to
 * none of them. A keeper process starts that, and ends it when it has nothing left to do. An owner
 * is whoever holds a shared lock, which the kernel drops however the owner goes.
 */
#pragma once

#include "cli/options.h"
#include "common/base/io.h"

struct keeping {
	const char *folder;    /* in the user's state directory. Each name has a home in it. */
	unsigned command;      /* whose flags make the policy */
	bool ends_with_owners; /* even if the sandbox is running */
	bool is_disposable;    /* the home goes with the server */
};

/* Makes this process an owner until it ends, and gives the URL of a server that is listening. */
int keeper_join(struct options *options, struct keeping keeping, char url[static PATH_MAX],
		struct error *err);

/* Whether that name's server is running. It starts none. */
bool keeper_find(const char *name, struct keeping keeping, char url[static PATH_MAX]);
