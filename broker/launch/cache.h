/* Where launchers keep what takes long to find out. Any of it can be made again. */
#pragma once

#include "common/wire/message.h"

/* A directory that is this user's alone, which it makes if need be. Fails if there can be none. */
int cache_find(const struct launch *launch, char path[static PATH_MAX]);
