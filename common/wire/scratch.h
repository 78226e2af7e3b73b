/*
 * Scratch space is tmpfs, which counts as memory and is not freed by killing a job. So all of it
 * together, full of data or of empty files, must still leave room to run `rm`.
 */
#pragma once

#include "common/wire/message.h"

#define MEMORY_MIN (32 * MIB)
#define SCRATCH_MIN MIB

/* On disk. ext4 gives out inodes by the group, so one group's worth more can come with a size. */
#define DISK_BLOCK_BYTES 4096
#define DISK_GROUP_BYTES (128 * MIB)

/* Kernel memory for an inode and a directory entry with a long name. */
#define INODE_COST 1280

/* An image's VOLUMEs become tmpfs too, and share one allowance. */
#define VOLUMES_MAX 16

/* Gives each size that is 0 its share of memory. Refuses sizes that leave no headroom. */
int scratch_fit(struct limits *limits, struct error *err);

/* The size of that space's file system. */
static inline uint64_t scratch_size(const struct limits *limits, enum space space)
{
	if (limits->is_shared)
		return space == SPACE_DISK ? limits->disk + limits->tmp : 0;
	return space == SPACE_DISK ? limits->disk : limits->tmp;
}

uint64_t scratch_volume_allowance(const struct limits *limits);
uint64_t scratch_total_bytes(const struct limits *limits); /* of what is in memory */
uint64_t scratch_inodes(uint64_t bytes);

struct tmpfs_options {
	char text[128];
};

struct tmpfs_options scratch_options(uint64_t bytes, uint64_t uid, uint64_t gid, unsigned mode);
