/* What a server needs from the machine before it serves. */
#pragma once

#include "broker/policy/faults.h"

/* As policy_parse(), and refuses one that another account or a job could turn against the host. */
struct policy *host_load_policy(int fd, const char *source, bool is_private, struct error *err);

/* After it has failed: each of the policy's faults, by line. None if the error is another. */
extern struct faults host_faults;

/* Refuses a uid_range that an account or a group already has a number in. */
int host_check_uid_range(const struct policy *policy, struct error *err);

/* Fills in the person's gid and names, if the system knows the uid. The texts are static. */
int host_look_up(struct person *person, struct error *err);

int host_state_dir(const struct policy *policy, char path[static PATH_MAX], struct error *err);

/*
 * Each sets the server's id, its claims and its place for temporary files. One that keeps
 * state locks state_dir; any other works beside the server that has.
 */
int host_open_state(const struct policy *policy, struct server *server, struct error *err);
int host_go_stateless(const struct policy *policy, struct server *server, struct error *err);
