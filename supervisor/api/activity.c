/* /v1/activity: the caller's latest jobs and refusals, newest first. */
#include "supervisor/client/activity.h"

#include "supervisor/api/handlers.h"
#include "supervisor/api/show.h"

static json_t *job_to_json(const struct past_job *job)
{
	bool has_ended = job->state == PAST_ENDED;

	/* clang-format off */
	return json_pack("{so so ss? so ss so so so}",
		"started_at", time_to_json(job->started_unix_ms),
		"sandbox", json_lossy_text(job->sandbox),
		"tool", job->tool == TOOL_NONE ? NULL : tool_names[job->tool],
		"command", json_lossy_text(job->command),
		"status", has_ended ? job_status_names[job->status] : "running",
		"exit_code", number_if(has_ended && !job->signal && job->status != JOB_SANDBOX_LOST, job->exit_code),
		"signal", number_if(job->signal, job->signal),
		"wall_ms", number_if(has_ended, job->wall_ms));
	/* clang-format on */
}

static json_t *refusal_to_json(const struct past_refusal *refusal)
{
	return json_pack("{so so ss so}", "time", time_to_json(refusal->unix_ms), "request",
			 json_lossy_text(refusal->request), "code", error_code_names[refusal->code],
			 "message", json_lossy_text(refusal->message));
}

void activity_report(struct exchange *exchange)
{
	const struct activity *activity = activity_of(exchange->connection->tenant);

	if (*exchange->connection->only_sandbox) {
		reply_failure(
			exchange, ERR_DENIED,
			"a token is for one sandbox, and cannot see the rest of its tenant's work");
		return;
	}

	json_t *jobs = json_array(), *refusals = json_array();

	for (size_t age = 1; activity && age <= ACTIVITY_KEPT; age++) {
		const struct past_job *job =
			&activity->jobs[(activity->job_count - age) % ACTIVITY_KEPT];
		const struct past_refusal *refusal =
			&activity->refusals[(activity->refusal_count - age) % ACTIVITY_KEPT];

		if (job->serial && job->state != PAST_REFUSED)
			json_array_append_new(jobs, job_to_json(job));
		if (refusal->unix_ms)
			json_array_append_new(refusals, refusal_to_json(refusal));
	}
	reply_json(exchange, MHD_HTTP_OK, json_pack("{so so}", "jobs", jobs, "refusals", refusals));
}
