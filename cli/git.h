/* What the command needs to know of git's checkouts. A job may have written any file in one. */
#pragma once

#include <limits.h>

#include "common/base/error.h"
#include "common/base/json.h"

/* A NUL ends each "KEY\nVALUE", and an empty one the list. The caller frees it. NULL on failure. */
char *git_list_settings(const char *file);

/*
 * A sandbox has none of the user's configuration, and git will not commit without a name. The first
 * returns the settings that give it one in this host directory; the second adds them as variables.
 */
json_t *git_find_identity(const char *directory);
void git_add_identity(json_t *env, const char *directory);

/* Which checkout a repository says is its own. A pointer to it proves nothing. */
enum claim {
	CLAIMS_CHECKOUT,
	CLAIMS_NONE, /* as after --separate-git-dir */
	CLAIMS_ANOTHER
};

/* Both paths are real. They differ for a linked worktree, whose history is in the second. */
struct repository {
	char own[PATH_MAX], common[PATH_MAX];
	bool is_relative; /* a .git file leads there by such a path */
	enum claim claim;
};

/* The nearest folder with a .git, at or above a real path. */
bool git_find_top(const char *path, char top[static PATH_MAX]);

/* False unless the .git in that folder is a repository, or leads to one. */
bool git_locate(const char *top, struct repository *repository);

/* The first folder of objects that it borrows from, as after `clone --reference`. */
bool git_find_lender(const struct repository *repository, char lender[static PATH_MAX]);

/* Makes a folder of all that a repository's history needs from its `objects` and their lenders. */
int git_gather_objects(const char *objects, const char *into, struct error *err);
