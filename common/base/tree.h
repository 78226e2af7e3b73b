/* Trees of mounts, by descriptor. All return -1 with errno set. */
#pragma once

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mount.h>

#include "common/base/util.h"

/* A copy of the mounts at and below a path, which is attached nowhere. "" stands for `dir`. */
int tree_clone(int dir, const char *path);

/* Adds any of MS_RDONLY, MS_NOSUID, MS_NODEV and MS_NOEXEC to each mount of the tree. */
int tree_restrict(int dir, const char *path, uint64_t flags);

/* Shows each stored owner as whoever has that id in the namespace. Only before it is attached. */
int tree_map_owners(int tree, int userns);

int tree_attach(int tree, int dir, const char *path);

/* openat2(), with its RESOLVE_ flags. The descriptor closes on exec. */
int open_resolving(int dir, const char *path, int flags, uint64_t resolve);
