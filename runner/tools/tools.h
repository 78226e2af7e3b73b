/*
 * The built-in tools. All but the quickest calls run in a child of the runner, as a job with a
 * job's rights, limits and deadline, in plain blocking code. Its answer is standard output, and its
 * error is for a model.
 */
#pragma once

#include "common/wire/message.h"

int tools_run(const struct job_request *job, struct error *err);

/*
 * In the runner itself: does a call that cannot wait on anything, for a third of a child's cost.
 * Returns whether it has, with an answer that lasts until the next call.
 */
bool tools_run_at_once(const struct job_request *job, struct slice *answer);
