/* The directories in which jobs can write, and which limit each counts against. */
#pragma once

#include "common/wire/message.h"
#include "common/wire/state_dir.h"

#define DIRECTORIES_MAX 4

/* Its name in a file system that it shares with others, if that is not a kept workspace's. */
#define DIRECTORY_TMP "tmp"
#define DIRECTORY_VAR_TMP "var-tmp"

struct directory {
	const char *path; /* in the sandbox */
	const char *name; /* in its space's file system */
	unsigned mode;
	enum space space;
	bool takes_images_files;
};

/* Whether a kept workspace has it, and a snapshot. */
static inline bool directory_lasts(const struct directory *directory)
{
	return streq(directory->name, WORKSPACE_FILES) || streq(directory->name, WORKSPACE_HOME);
}

/* For a snapshot that has files for a directory that the sandbox lacks. */
#define SNAPSHOT_IS_HIDDEN                                                                         \
	"snapshot: it has files for %s, and this profile has a mount or no directory of its own "  \
	"there"

static inline const char *snapshot_part_title(const char *name)
{
	return streq(name, WORKSPACE_FILES) ? SANDBOX_WORKSPACE : "HOME";
}

/* Where a sandbox has what its image has at that path: a directory, or an archive of one. */
#define SEED_PATH(directory) FORMAT("/dev/.cordon-%s", (directory)->name)

struct directories {
	struct directory items[DIRECTORIES_MAX];
	size_t count;
	const char *home; /* which need not be one of them */
};

/* Those that no mount takes the place of. */
struct directories directories_of_launch(const struct launch *launch);
struct directories directories_of_setup(const struct setup *setup);

/* By its path or its name. NULL if there is none. */
const struct directory *directories_find(const struct directories *directories, const char *wanted);

bool directories_use(const struct directories *directories, enum space space);
