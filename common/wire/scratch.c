#include "common/wire/scratch.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/base/units.h"

#define BYTES_PER_INODE (8 * KIB)

/* tmpfs rounds up to whole pages, and this is the largest page in use. */
#define GRAIN (64 * KIB)

static uint64_t share_of(uint64_t memory, uint64_t divisor)
{
	return memory / divisor / GRAIN * GRAIN;
}

uint64_t scratch_volume_allowance(const struct limits *limits)
{
	return share_of(limits->memory, 32);
}

uint64_t scratch_total_bytes(const struct limits *limits)
{
	return (limits->on_disk & SPACE_DISK ? 0 : limits->disk) +
	       (limits->on_disk & SPACE_TMP ? 0 : limits->tmp) + limits->shm +
	       scratch_volume_allowance(limits);
}

uint64_t scratch_inodes(uint64_t bytes)
{
	return bytes / BYTES_PER_INODE;
}

int scratch_fit(struct limits *limits, struct error *err)
{
	uint64_t half = share_of(limits->memory, 2), eighth = share_of(limits->memory, 8);

	limits->is_shared = !limits->disk && !limits->tmp &&
			    (!limits->on_disk || limits->on_disk == (SPACE_DISK | SPACE_TMP));
	limits->disk = limits->disk ? limits->disk / GRAIN * GRAIN : half;

	/* What `disk` leaves of its half goes to `tmp`. */
	uint64_t left = limits->on_disk & SPACE_DISK && !limits->is_shared
				? half
				: half - MIN(half, limits->disk);

	limits->tmp = limits->tmp ? limits->tmp / GRAIN * GRAIN : eighth + left;
	limits->shm = share_of(limits->memory, 16);
	/* Only `scratch: disk` puts it there. */
	if (limits->on_disk & SPACE_TMP)
		return 0;

	uint64_t room = limits->memory - MAX(4 * MIB, limits->memory / 16);
	uint64_t most = room / (BYTES_PER_INODE + INODE_COST) * BYTES_PER_INODE;
	uint64_t total = scratch_total_bytes(limits);

	if (total <= most)
		return 0;
	return error_set(
		err, ERR_INVALID,
		"disk (%s) and tmp (%s) count as memory (%s), which has room for %s of "
		"the two together; raise memory, or lower them, or set `scratch: disk` in a policy",
		QUANTITY(UNIT_BYTES, limits->disk), QUANTITY(UNIT_BYTES, limits->tmp),
		QUANTITY(UNIT_BYTES, limits->memory),
		QUANTITY(UNIT_BYTES, (most - (total - limits->disk - limits->tmp)) / MIB * MIB));
}

struct tmpfs_options scratch_options(uint64_t bytes, uint64_t uid, uint64_t gid, unsigned mode)
{
	struct tmpfs_options options;

	snprintf(options.text, sizeof(options.text),
		 "size=%" PRIu64 ",nr_inodes=%" PRIu64 ",uid=%" PRIu64 ",gid=%" PRIu64 ",mode=%o",
		 bytes, scratch_inodes(bytes), uid, gid, mode);
	return options;
}
