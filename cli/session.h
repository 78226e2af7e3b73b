/*
 * A named sandbox is shared, and can outlast the commands that own it, so its server belongs to
 * none of them. A session daemon starts that, and ends it when it has nothing left to do. An owner
 * is any process that holds a shared lock, which the kernel drops however the process ends.
 */
#pragma once

#include "cli/options.h"

struct session_kind {
	const char *folder;    /* in the user's state directory. Each name has a directory in it. */
	unsigned command;      /* whose flags make the policy */
	bool ends_with_owners; /* even if the sandbox is running */
	bool is_disposable;    /* that directory is removed when the server ends */
};

/* Makes this process an owner until it ends, and sends all requests to the session's server. */
void session_join(struct options *options, struct session_kind kind);

/* The same only if that name's server is running. It starts none. */
bool session_find(const char *name, struct session_kind kind);
