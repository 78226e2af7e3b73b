/*
 * The files that the server obeys: its policy, its state and those that the policy names. Whoever
 * can change one has the server's rights, so neither another account nor a job may.
 */
#pragma once

#include "broker/policy/policy.h"

/* `fd` is the open policy. `source` and `state_dir` are NULL if it was made from flags. */
int paths_check(const struct policy *policy, int fd, const char *source, const char *state_dir,
		struct error *err);
