/* Before it lets any client in, a server starts its pinned sandboxes, or tries one that it then
 * removes. A fault then reaches the person who can mend it, and not a model. */
#pragma once

#include "broker/sandbox/sandbox.h"

/* The listeners must be bound. Starts the supervisor, now or once those sandboxes have settled. */
int startup_begin(struct error *err);

/* A sandbox has become ready, or has ended with this cause. */
void startup_settle(struct sandbox *sandbox, const struct error *cause);
