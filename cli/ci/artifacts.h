/* What a step has made, brought back to the same path in the checkout. The job is hostile. */
#pragma once

#include "cli/options.h"

/* Makes each path a plain one below the checkout, or refuses it. */
void artifacts_resolve(struct options *options);

/* Logs each failure. False if an artifact that is there could not be brought back. */
bool artifacts_collect(const struct options *options, const char *sandbox);

/* Without "." and empty parts, from the checkout. NULL for the checkout itself or a path outside
 * it. */
const char *path_in_checkout(const char *path);
