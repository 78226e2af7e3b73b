/* How stored files come to belong to a sandbox's user, with no change to any of them. */
#pragma once

#include "common/wire/message.h"

/* A user namespace for an id-mapped mount, which shows these two as the launch's. Sets errno. */
int id_map_create(uint64_t stored_uid, uint64_t stored_gid, const struct launch *launch);
