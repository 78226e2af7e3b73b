/* Takes snapshots: one at a time in a sandbox, and a few at a time for a tenant. The rest wait. */
#pragma once

#include "broker/core/sandbox/sandbox.h"

int captures_init(struct error *err);

/*
 * The waiter gets SNAPSHOT and DONE, or ERROR; and giving up on it gives the snapshot up. With a
 * NULL name the snapshot is unlisted, and lasts only if something takes hold of it at SNAPSHOT.
 */
int capture_begin(struct sandbox *sandbox, const struct caller *caller, const char *name,
		  struct waiter *waiter, struct error *err);
