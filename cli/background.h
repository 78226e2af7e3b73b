/* Jobs that are left running. */
#pragma once

#include "cli/options.h"
#include "common/base/json.h"

/* For `exec -d`. `body` is job_describe()'s, and is changed. */
int background_start(const struct options *options, json_t *body, struct error *err);
