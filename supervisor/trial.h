/*
 * `cordon-supervisor --try ACTION UID`, for `cordon verify`: confines this process as a server's
 * supervisor is confined, and then does one thing that should be impossible.
 */
#pragma once

#include "common/base/error.h"
#include "common/wire/trial.h"

/* `args` is ACTION and UID. Exits with the attempt's errno, or 0; returns only if it made none. */
int trial_run(char **args, struct error *err);
