/* Says how a job ended, and which limit it met. */
#pragma once

#include "runner/confine/cgroup.h"

struct ending {
	int wait_status;
	bool timed_out, cancelled;
	uint64_t timeout_ms;
	struct limit_hits hits_at_start;
};

/* The limits that messages quote. */
void verdict_init(const struct limits *attested);

/* Sets the status, exit code and signal, and writes the message, if any, to `note`. */
void verdict_decide(const struct ending *ending, struct job_result *result, struct error *note);

/* Adds to the message each limit that was met since `before`, or is full after a failure. */
void verdict_name_limits(struct limit_hits before, bool failed, struct error *note);
