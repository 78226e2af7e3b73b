/* With no policy file, the flags are the caller's own policy. This writes it out for the broker. */
#pragma once

#include "cli/json.h"
#include "cli/options.h"

/* Flags that make no policy are fatal. */
json_t *flags_policy(const struct options *options, unsigned command);

/* Returns a descriptor to read it from. */
int flags_policy_write(const json_t *policy, struct error *err);

/* Where the flags say that jobs run. */
struct runtime flags_runtime(const struct options *options);

/* The Docker socket that --image would use. */
int flags_engine_socket(char path[static PATH_MAX], struct error *err);

/* Whether a --mount shows this real host path. */
bool flags_mount_covers(const struct options *options, const char *host_path);

/* Says what else git needs mounted, if anything. `lead` is "warning" or "hint". */
void flags_advise_on_git(const struct options *options, const char *lead);

/* For --env K=V or --env K. A variable that the caller lacks sets nothing. */
void flags_set_env(json_t *env, const char *flag);
