/*
 * Folders that outlast a step's sandbox. Each is kept here as the archive that came out, which only
 * a later sandbox unpacks. A step can do without them, so a failure is only a warning.
 */
#pragma once

#include "cli/options.h"

/* Makes each path the sandbox's own absolute one, or refuses it. */
void cache_resolve(struct options *options);

/* A folder that the sandbox has from elsewhere is neither restored nor saved. */
void cache_restore(const struct options *options, const char *sandbox);
void cache_save(const struct options *options, const char *sandbox);
