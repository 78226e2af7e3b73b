/* With no policy file, the flags are the caller's own policy. This writes it out for the broker. */
#pragma once

#include "cli/json.h"
#include "cli/options.h"

json_t *flags_policy(const struct options *options, unsigned command, struct error *err);

/* Returns a descriptor to read it from. */
int flags_policy_write(const json_t *policy, struct error *err);

/* Where the flags say that jobs run. */
int flags_runtime(const struct options *options, struct runtime *runtime, struct error *err);

/* The Docker socket that --image would use. */
int flags_engine_socket(char path[static PATH_MAX], struct error *err);

/* Whether a --mount shows this real host path. */
bool flags_mount_covers(const struct options *options, const char *host_path);

/* Splits --env K=V or --env K. The value of a variable that the caller lacks is NULL. */
const char *flags_split_env(const char *flag, char name[static PATH_MAX]);
