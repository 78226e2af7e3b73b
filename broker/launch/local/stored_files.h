/* What jobs need of a stored image that its root alone would not give them. */
#pragma once

#include "broker/launch/image_user.h"
#include "broker/launch/launcher.h"

struct stored_files {
	struct directories hidden; /* ours that would hide some of its files */
	struct image_user user;
};

/* Before the launch has its space on disk. What cannot be read counts as absent. */
void stored_files_find(struct stored_files *files, const struct launch *launch,
		       const json_t *image);
