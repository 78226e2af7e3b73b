#include "broker/launch/local/ids.h"

#include <stdio.h>

#include "common/wire/limits.h"

int ids_claim_block(uint64_t *first, struct error *err)
{
	if (geteuid() != 0)
		return error_set(err, ERR_UNAVAILABLE,
				 "root: only root can give a sandbox the %d ids that a writable "
				 "root needs; run Cordon as root, or use a server that is",
				 ID_BLOCK_SIZE);

	/* It stays open, since closing it would unlock the block. */
	int locks = open(ROOTS_UIDS_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	uint32_t start = randombytes_uniform(ID_BLOCKS - 1);

	if (locks < 0)
		return error_sys(err, "open " ROOTS_UIDS_FILE ", by which servers share out uids");
	for (uint32_t i = 0; i < ID_BLOCKS - 1; i++) {
		*first = ID_BLOCKS_START + (1 + (start + i) % (ID_BLOCKS - 1)) * ID_BLOCK_SIZE;
		if (fcntl(locks, F_SETLK,
			  &(struct flock){ F_WRLCK, SEEK_SET, (off_t)*first, ID_BLOCK_SIZE }) == 0)
			return 0;
	}
	return error_set(err, ERR_UNAVAILABLE,
			 "root: this host has its limit of %d sandboxes with a writable root",
			 ID_BLOCKS - 1);
}

const char *ids_map_mounts(char map[static IDS_MAP_SIZE], uint64_t owner, uint64_t first)
{
	const uint64_t end = first + ID_BLOCK_SIZE;
	/* Below the block and above it, each in two parts around the owner. */
	const uint64_t kept[][2] = { { 0, MIN(owner, first) },
				     { owner + 1, first },
				     { end, owner },
				     { MAX(owner + 1, end), UINT32_MAX } };
	int used = snprintf(map, IDS_MAP_SIZE, "%ju %ju 1\n", (uintmax_t)owner, (uintmax_t)first);

	for (size_t i = 0; i < COUNT(kept); i++)
		if (kept[i][0] < kept[i][1])
			used += snprintf(map + used, IDS_MAP_SIZE - (size_t)used, "%ju %ju %ju\n",
					 (uintmax_t)kept[i][0], (uintmax_t)kept[i][0],
					 (uintmax_t)(kept[i][1] - kept[i][0]));
	return map;
}
