/* Tells jobs' programs of the sandbox's proxy, in each of the ways that they expect. */
#pragma once

#include "common/base/util.h"

/* In the runner's own environment, for jobs to inherit. Sets errno. */
int proxy_variables_set(uint64_t port);
