/* Sees that the mounts are those that the launcher checked, and that they stay. */
#pragma once

#include "common/wire/message.h"

/*
 * Does all that the sandbox's mounts and disks call for. After syscalls_confine(). `marks` ends
 * with NULL, and each is DEVICE:INODE:PATH.
 */
void mounts_confine(char *const *marks);

/* Their real paths, as the table of mounts has them. The policy's may pass through a link. */
extern struct strings mounts_writable;

void mounts_watch(void);
