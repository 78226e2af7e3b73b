/* E2B's API, for its SDKs: the control plane, and envd and the interpreter for each sandbox. */
#pragma once

#include "supervisor/http/exchange.h"

/* Returns whether the request is one of those. */
bool e2b_route(struct exchange *exchange, bool has_prefix);
