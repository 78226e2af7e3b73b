/* The host's ids in a local sandbox's user namespace. */
#pragma once

#include "common/wire/image_store.h"
#include "common/wire/message.h"

/* Gives the first of a block that no other sandbox has. It is ours until this process ends. */
int ids_claim_block(uint64_t *first, struct error *err);

/* A line for uid_map or gid_map. Jobs have only `id`, under the host's number; or a block from it
 * on, as 0 and up. */
#define ID_MAP(launch, id)                                                                         \
	((launch)->has_writable_root ? FORMAT("0 %ju %d", (uintmax_t)(id), ID_BLOCK_SIZE)          \
				     : FORMAT("%ju %ju 1", (uintmax_t)(id), (uintmax_t)(id)))

#define IDS_MAP_SIZE 256

/*
 * For a profile's mounts: `owner` is shown as the first of the block. The rest of the block is
 * left out, so that no file on the host gets one of those. All other ids stay, since the kernel
 * lets nobody write a file whose user or group is left out.
 */
const char *ids_map_mounts(char map[static IDS_MAP_SIZE], uint64_t owner, uint64_t first);
