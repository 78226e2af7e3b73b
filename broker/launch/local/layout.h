/* What a local sandbox sees: a list of the pieces of its root, which root.c puts together. */
#pragma once

#include "broker/launch/launcher.h"
#include "broker/launch/local/cgroup.h"
#include "broker/launch/mounts/sources.h"
#include "common/wire/scratch.h"

/* Where that is done, in a mount namespace that nobody else sees. */
#define STAGE "/tmp"
#define STAGE_TOP STAGE "/top"   /* links, files and mount points; over an image, its top layer */
#define STAGE_DISK STAGE "/disk" /* SPACE_DISK, where that is in memory */
#define STAGE_TMP STAGE "/tmp"
#define STAGE_OF(space) ((space) == SPACE_DISK ? STAGE_DISK : STAGE_TMP)
#define STAGE_ROOT STAGE "/root"

#define PIECES_MAX (MOUNTS_MAX + VOLUMES_MAX + 192)

enum piece_kind {
	PIECE_LINK,
	PIECE_TEXT, /* a file of our own */
	PIECE_FILE_SYSTEM,
	PIECE_HOSTS,      /* a path of the host's */
	PIECE_IMAGES,     /* a directory of the image's, before anything is mounted on it */
	PIECE_STAGED,     /* what is on the stage */
	PIECE_OWN_DEVICE, /* a copy that is the sandbox's user's, which only root can make */
	PIECE_MOUNT,      /* a profile's, or space on disk */
	PIECE_KINDS
};

struct piece {
	enum piece_kind kind;
	const char *path;   /* in the sandbox */
	const char *source; /* a path, a link's target, a text or a file system's options */
	uint64_t flags;     /* MS_RDONLY and the like */
	const char *type;   /* of a file system */
	size_t mount;       /* of a PIECE_MOUNT: which of the launch's it is */
	bool follows_links; /* its path is someone else's choice, and may lead through any */
};

struct layout {
	struct arena arena;
	struct piece pieces[PIECES_MAX];
	size_t piece_count;
	struct directories directories; /* given: ours, on disk too */
	struct directories hidden; /* given: those of ours that would hide files of the image's */
	const json_t *layers;      /* of its image, the lowest first; or NULL */
	char settings[PATH_MAX];   /* with no image: a layer that has the host's /etc; or empty */
	const char **env;          /* ends with NULL */
};

/* What is to run there in place of the runner. */
struct payload {
	const char *const *argv;             /* ends with NULL */
	const char *device;                  /* one more that it needs, or NULL */
	const struct sock_fprog *filters[2]; /* for seccomp */
	uint64_t file_size_max;
};

/* `image` is a record. It and `payload` may be NULL. Always call arena_done() on its arena. */
int layout_build(struct layout *layout, const struct launch *launch, const json_t *image,
		 const struct cgroup *cgroup, const struct payload *payload, struct error *err);

/* For --dry-run. */
json_t *layout_describe(const struct launch *launch, const json_t *image,
			const struct payload *payload);
