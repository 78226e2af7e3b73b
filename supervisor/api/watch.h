/* Changes in a folder, which a background job of the runner's own code reports. */
#pragma once

#include "supervisor/jobs/background.h"

/* Once it watches, `then` has it as the exchange's `watched`. It ends with the exchange. */
void watch_start(struct exchange *exchange, struct file_request folder, bool is_recursive,
		 exchange_action *then);

/* So that it outlasts the exchange. */
void watch_keep(struct exchange *exchange);

bool watch_is_one(const struct handle *handle);

/*
 * Up to `most` of the changes from an offset, which it moves, each with `type`, `name` and perhaps
 * `entry`. It fails if some were dropped, or if there are none and the job has ended.
 */
json_t *watch_take(const struct background *job, uint64_t *offset, size_t most, struct error *err);

/* For a stream: how many at a time. */
#define WATCH_BATCH 64
