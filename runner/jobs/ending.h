/* Says how a job ended, which limit it met, and which hosts it was refused. */
#pragma once

#include "runner/confine/usage.h"

struct ending {
	int wait_status;
	bool timed_out, cancelled;
	uint64_t timeout_ms;
	struct limit_hits hits_at_start;
	uint64_t refusals_at_start;
	/* The sandbox's OOM kills that the job's main process is known to have survived. */
	uint64_t kills_survived, survived_ms;
};

/* For a job whose main process has not been reaped. */
void ending_note_survival(struct ending *ending, pid_t pid);

/* Sets the status, exit code and signal, and writes the message, if any, to `note`. */
void ending_decide(const struct ending *ending, struct job_result *result, struct error *note);

/* Adds to the message each limit that was met since `before`. */
void ending_name_limits(struct limit_hits before, struct error *note);
