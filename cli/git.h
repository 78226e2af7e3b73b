/* A sandbox has none of the user's git configuration, and git will not commit without a name. */
#pragma once

#include "common/base/json.h"

/* A NUL ends each "KEY\nVALUE", and an empty one the list. The caller frees it. NULL on failure. */
char *git_list_settings(const char *file);

/* Adds variables that give git the name and address that it has in this host directory. */
void git_add_settings(json_t *env, const char *directory);

/* The .git that holds its history, which for a worktree lies elsewhere. NULL if none. */
json_t *git_find_repository(const char *directory);
