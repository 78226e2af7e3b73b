/* Before it lets any client in, a server starts its pinned sandboxes, or tries one that it then
 * removes. A fault then reaches the person who can mend it, and not a model. */
#pragma once

#include "broker/core/sandbox/sandbox.h"

/* Opens the supervisor, now or once those sandboxes have settled. */
void startup_begin(void);

/* As lifecycle_observer. */
void startup_settle(struct sandbox *sandbox, const struct error *cause);
