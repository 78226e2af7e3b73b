/* Runs one job on the server as if it were a local command: input, output, signals and status. */
#pragma once

#include "common/base/json.h"
#include "supervisor/cli/options.h"

/* The fields that the job's flags and its command line stand for. */
json_t *job_describe(const struct options *options, struct strings argv, struct error *err);

struct job_outcome {
	int exit_status;
	bool missed_a_file; /* it failed, and said so in the words that programs use for that */
};

/* With a NULL `sandbox`, the body has the sandbox fields too. */
int job_follow(const struct options *options, const char *sandbox, const json_t *body,
	       struct job_outcome *outcome, struct error *err);
