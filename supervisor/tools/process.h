/* read_process and stop_process: background jobs, for a model. */
#pragma once

#include "supervisor/tools/invocation.h"

/* It answers through the exchange's invocation. */
void process_read_or_stop(struct exchange *exchange);
