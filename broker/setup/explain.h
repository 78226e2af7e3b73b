/* What `cordon policy check` and `cordon run --dry-run` print. Nothing is started. */
#pragma once

#include "broker/policy/policy.h"

int explain_policy(const struct policy *policy);

/* The arguments are a request: profile, image, memory, millicpus, pids, disk and timeout. */
int explain_sandbox(const struct policy *policy, int argc, char **argv, struct error *err);

/* For `cordon audit`. With no newline. */
int explain_audit_path(const struct policy *policy, struct error *err);
