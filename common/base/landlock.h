/* What this kernel's Landlock can do. The headers that a build has may be an older one's. */
#pragma once

#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	/* Before this, any ruleset forbids moving a file to another directory. Linux 5.19. */
	LANDLOCK_ABI_MOVE = 2,
	/* It governs sockets that have a path. Linux 7.1. */
	LANDLOCK_ABI_CONNECT = 9
};

/* Negative if there is none. */
static inline long landlock_abi(void)
{
	return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}
