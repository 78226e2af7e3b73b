/* A sandbox has none of the user's git configuration, and git will not commit without a name. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/json.h"

/* What the host's git prints, and then a NUL. Fails if git does, or is missing. */
int git_output(struct strings arguments, struct buffer *output);

/* Adds variables that give git the name and address that it has in this host directory. */
void git_add_settings(json_t *env, const char *directory);

/*
 * The path of the .git that holds its history, which for a worktree lies elsewhere. NULL if
 * none.
 */
json_t *git_find_repository(const char *directory);
