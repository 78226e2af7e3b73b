/*
 * What a local sandbox sees. Whatever bubblewrap cannot make or reach by itself is first put on a
 * stage, in a mount namespace that nobody else sees: tmpfs with a limit on inodes, for which it has
 * no option, and host paths that the sandbox's user could not walk to.
 */
#pragma once

#include "broker/launch/launcher.h"
#include "broker/launch/local/cgroup.h"

#define STAGE "/tmp"
#define PIECES_MAX (SCRATCH_MOUNTS + 1 + CGROUP_DIRS_MAX + MOUNTS_MAX)

/* Piece i is staged at STAGE/i. */
struct piece {
	const char *host;    /* what to bind, or NULL for a tmpfs */
	const char *options; /* the tmpfs's */
	const char *path;    /* in the sandbox */
	bool writable;
};

struct layout {
	struct arena arena;
	struct piece pieces[PIECES_MAX];
	size_t piece_count;
	const char *argv[1024]; /* bubblewrap's; ends with NULL */
	size_t argc;
	bool failed;
};

/* Always call arena_done() on its arena. */
int layout_build(struct layout *layout, const struct launch *launch, const struct cgroup *cgroup,
		 struct error *err);
