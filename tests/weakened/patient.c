/* A runner that gives every job a minute more than its timeout. */
#include "runner/jobs/calls.h"

__typeof__(calls_receive) __real_calls_receive, __wrap_calls_receive;

bool __wrap_calls_receive(const struct msg *msg)
{
	struct msg changed = *msg;

	if (changed.type == MSG_RUN_JOB)
		changed.job.timeout_ms += MINUTE_MS;
	return __real_calls_receive(&changed);
}
