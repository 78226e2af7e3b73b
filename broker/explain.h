/* What `cordon policy check` and `cordon run --dry-run` print. Nothing is started. */
#pragma once

#include "common/base/error.h"

int explain_policy(const char *path);

/* The arguments are a request: profile, image, memory, millicpus, pids, disk and timeout. */
int explain_sandbox(int argc, char **argv, struct error *err);

/* For `cordon audit`. With no newline. */
int explain_audit_path(struct error *err);
