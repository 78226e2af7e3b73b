/* The directories in which jobs can write, and which limit each counts against. */
#pragma once

#include "common/wire/message.h"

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

bool directories_use(const struct directories *directories, enum space space);
