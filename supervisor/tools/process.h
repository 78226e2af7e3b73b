/* start_process, read_process and stop_process: background jobs, for a model. */
#pragma once

#include "supervisor/tools/invocation.h"

/* These answer through the exchange's invocation. */
void process_started(struct exchange *exchange, const struct msg *started);
void process_read_or_stop(struct exchange *exchange);

void process_wait_done(struct process_wait *wait);
