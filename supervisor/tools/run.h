/* Starts a call to a tool, in the way that the tool needs. */
#pragma once

#include "supervisor/tools/invocation.h"

/* From on_offer. */
void tool_run(struct exchange *exchange, enum tool tool, const json_t *parameters);

/* The on_close of an exchange whose state is an invocation. */
void tool_close(struct exchange *exchange);
