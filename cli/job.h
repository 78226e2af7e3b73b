/* Runs one job on the server as if it were a local command: input, output, signals and status. */
#pragma once

#include <signal.h>

#include "cli/options.h"
#include "common/base/json.h"

/* The fields that the job's flags and its command line stand for. */
json_t *job_describe(const struct options *options, struct strings argv);

/* Those by which a user ends a command. */
void job_ending_signals(sigset_t *signals);

/* Says on standard error if the job's sandbox had to be started again. */
void job_report_notice(const json_t *description);

struct job_outcome {
	bool was_lost;      /* with its sandbox */
	bool missed_a_file; /* it failed, and said so in the words that programs use for that */
	bool missed_a_repository; /* or in git's */
};

/* Returns an exit status. With a NULL `sandbox`, the body has the sandbox fields too. */
int job_follow(const struct options *options, const char *sandbox, const json_t *body,
	       struct job_outcome *outcome, struct error *err);

/* For a step of CI, before job_follow(): signals stay with the caller, and secrets are masked. */
void job_set_step(struct strings secrets);

/* A background job's output, with no input and no signals. Its status only with --follow. */
int job_follow_output(const struct options *options, const char *sandbox, const char *id,
		      struct error *err);
