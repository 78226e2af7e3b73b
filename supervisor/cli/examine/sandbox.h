/* A sandbox that is made in order to be examined, on the server that client_init() named. */
#pragma once

#include "common/base/json.h"
#include "supervisor/cli/options.h"

/* The sandbox's description; or NULL. ERR_INVALID means that the request itself is at fault. */
json_t *sandbox_open(const struct options *options, struct error *err);

/* A job's result; or NULL. */
json_t *sandbox_exec(const json_t *sandbox, const json_t *job, struct error *err);

/* Removes it and leaves NULL, which it also accepts. */
void sandbox_close(json_t **sandbox);

#define AUTO_SANDBOX __attribute__((cleanup(sandbox_close)))
