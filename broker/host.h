/* What the broker needs from the machine before it serves. */
#pragma once

#include "common/base/error.h"

/* Refuses a uid_range that an account or a group already has a number in. */
int host_check_uid_range(struct error *err);

/* Sets the server's id and its place for temporary files. With `keeps_state`, locks state_dir. */
int host_claim_state(bool keeps_state, struct error *err);

/* If a profile is local, finds a cgroup to put its sandboxes under, or records why not. */
void host_claim_cgroup(void);

void host_random_id(char *id);
