#include "broker/launch/id_map.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/base/userns.h"
#include "common/wire/image_store.h"

#define MAP_SIZE 256

/*
 * Of `count` ids, `stored` and `user` are swapped and every other stays. They are then shown from
 * `start` on.
 */
static const char *format_map(char map[static MAP_SIZE], uint64_t stored, uint64_t user,
			      uint64_t start, uint64_t count)
{
	uint64_t low = MIN(stored, user), high = MAX(stored, user);
	const uint64_t ranges[][3] = { { stored, user, 1 },
				       { user, stored, low < high },
				       { 0, 0, low },
				       { low + 1, low + 1, high - low - (low < high) },
				       { high + 1, high + 1, count - high - 1 } };

	for (size_t i = 0, used = 0; i < COUNT(ranges); i++)
		if (ranges[i][2])
			used += (size_t)snprintf(map + used, MAP_SIZE - used,
						 "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n",
						 ranges[i][0], start + ranges[i][1], ranges[i][2]);
	return map;
}

/* A writable root's user is the first of a block. Otherwise all are mapped, since containers in a
 * VM may use any. */
static const char *map_of(char map[static MAP_SIZE], uint64_t stored, uint64_t shown,
			  bool has_block)
{
	return has_block ? format_map(map, stored, 0, shown, ID_BLOCK_SIZE)
			 : format_map(map, stored, shown, 0, UINT32_MAX);
}

int id_map_create(uint64_t stored_uid, uint64_t stored_gid, const struct launch *launch)
{
	char uids[MAP_SIZE], gids[MAP_SIZE];

	return userns_create(map_of(uids, stored_uid, launch->uid, launch->has_writable_root),
			     map_of(gids, stored_gid, launch->gid, launch->has_writable_root));
}
