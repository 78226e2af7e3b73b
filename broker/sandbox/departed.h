/* How each tenant's latest sandboxes ended, so that a tool's caller can be told of lost files. */
#pragma once

#include "broker/sandbox/sandbox.h"

void departed_record(const struct sandbox *sandbox, const struct error *cause);

/* By id or name. NULL if none is remembered. */
const char *departed_cause(const struct tenant *tenant, const char *wanted);
