/* Sees that the mounts are those that the launcher checked, and that they stay. */
#pragma once

#include "common/wire/message.h"

/*
 * An engine finds each source by its name, which may lead elsewhere by then. `marks` ends with
 * NULL, and each is DEVICE:INODE:PATH.
 */
int mounts_confirm(char *const *marks, struct error *err);

/* All that the sandbox's mounts and disks call for. After syscalls_confine(). `setup` must last. */
int mounts_confine(const struct setup *setup, struct error *err);

void mounts_watch(void);
