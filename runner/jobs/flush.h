/*
 * When a job's main process ends, another may still have its last output, as tee does in
 * `exec > >(tee log)`. Or it may be a server that never closes it. So the runner goes on reading
 * until the output closes, or all have gone quiet, or a short time is up.
 */
#pragma once

#include "runner/jobs/streams.h"

struct flush {
	uint64_t end_ms, quiet_ms, asked_ms, looked_ms;
	uint64_t first_size, size; /* of the output */
	bool was_held_up;          /* by its reader */
	bool has_filter; /* a process was seen with input left, and may pause between lines */
	bool is_cancelled;
};

void flush_start(struct flush *flush, const struct streams *streams);

/* Once a turn, until it is true. */
bool flush_is_over(struct flush *flush, const struct streams *streams);
