/* What the broker needs from the machine before it serves. */
#pragma once

#include <sys/stat.h>

#include "broker/policy/policy.h"

/* Refuses a uid_range that an account or a group already has a number in. */
int host_check_uid_range(const struct policy *policy, struct error *err);

int host_state_dir(const struct policy *policy, char path[static PATH_MAX], struct error *err);

/*
 * Each sets the server's id, its claims and its place for temporary files. Claiming locks
 * state_dir; visiting works beside the server that has.
 */
int host_claim_state(struct error *err);
int host_visit_state(struct error *err);
int host_go_stateless(struct error *err);

/* If a profile is local, finds a cgroup to put its sandboxes under, or records why not. */
void host_claim_cgroup(void);

void host_random_id(char *id);

/* This user's, and one that nobody else can write. */
bool host_is_our_directory(const struct stat *status);

/* What tells this kernel from a guest's. Empty if it cannot be read. */
const char *host_boot_id(void);

/* In our own environment, for docker_verify to look for in a VM. */
int host_plant_variables(struct error *err);

/* As policy_load(), and refuses one that another account or a job could turn against the host. */
struct policy *host_load_policy(int fd, const char *source, struct error *err);
