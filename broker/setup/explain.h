/* What `cordon policy check` and `cordon run --dry-run` print. Nothing is started. */
#pragma once

#include "broker/policy/policy.h"

int explain_policy(const struct policy *policy);

/* The arguments are a request: profile, image, memory, millicpus, pids, disk and timeout. */
int explain_sandbox(const struct policy *policy, int argc, char **argv, struct error *err);

/* For `cordon audit`. With no newline. */
int explain_audit_path(const struct policy *policy, struct error *err);

/* For `cordon image`: its state_dir, and on the next line the logins for that image, if any. */
int explain_image_store(const struct policy *policy, const char *image, struct error *err);
