/*
 * A repository can name programs, which git then runs outside the sandbox: in its hooks, in its
 * configuration, and in the files that say where those are. Earlier jobs may have written all of
 * it.
 */
#pragma once

#include "broker/launch/mounts/guard.h"

/*
 * Lists covers for the repositories near the top of each writable mount, and for their submodules.
 */
int git_cover(const struct guard *guard);
