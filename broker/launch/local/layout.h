/*
 * What a local sandbox sees. Its root is put together on a stage, in a mount namespace that nobody
 * else sees, and given to bubblewrap whole. bubblewrap has no limit on a tmpfs's inodes, cannot
 * reach what the sandbox's user could not walk to, and reads every mount anew for each bind.
 */
#pragma once

#include "broker/launch/launcher.h"
#include "broker/launch/local/cgroup.h"
#include "broker/launch/mounts/sources.h"

#define STAGE "/tmp"
#define STAGE_ROOT STAGE "/root"
#define STAGE_BLANK STAGE "/blank"
#define PIECES_MAX (MOUNTS_MAX + 128)

enum piece_kind {
	PIECE_DIRECTORY,
	PIECE_LINK,
	PIECE_TMPFS,
	PIECE_TERMINALS,
	PIECE_DEVICE,
	PIECE_OWN_DEVICE, /* a copy that is the sandbox's user's, which only root can make */
	PIECE_READ_ONLY,
	/*
	 * A profile's. It may lie in another, whose links only bubblewrap can safely follow. So it
	 * waits beside the root for bubblewrap to bind.
	 */
	PIECE_MOUNT,
	PIECE_KINDS
};

struct piece {
	enum piece_kind kind;
	const char *source; /* a path on the host, a link's target or a file system's options */
	const char *point;  /* on the stage */
	const char *path;   /* in the sandbox */
	size_t mount;       /* of a PIECE_MOUNT: which of the launch's it is */
};

struct layout {
	struct arena arena;
	struct piece pieces[PIECES_MAX];
	size_t piece_count;
	const char *argv[512]; /* bubblewrap's; ends with NULL */
	size_t argc;
	bool failed;
};

/* What is to run there in point of the runner. */
struct payload {
	const char *const *argv; /* ends with NULL */
	const char *device;      /* one more that it needs, or NULL */
	int filters[2];          /* the descriptors that will have its seccomp programs */
	uint64_t file_size_max;
};

/* `payload` may be NULL. Always call arena_done() on its arena. */
int layout_build(struct layout *layout, const struct launch *launch, const struct cgroup *cgroup,
		 const struct payload *payload, struct error *err);

/* Whether it is in one of the host's own directories, where no mount point can be made. */
bool layout_is_system_path(const struct layout *layout, const char *path);
