#include "supervisor/jobs/handle.h"

#include <stdio.h>

#include "supervisor/http/reply.h"

struct handles handles = TAILQ_HEAD_INITIALIZER(handles);

void handle_register(struct handle *handle, struct exchange *exchange,
		     const struct job_request *job, const struct msg *started)
{
	snprintf(handle->id, sizeof(handle->id), "%s", started->started.job_id);
	snprintf(handle->sandbox_id, sizeof(handle->sandbox_id), "%s", started->started.sandbox_id);
	snprintf(handle->sandbox_name, sizeof(handle->sandbox_name), "%s",
		 started->started.sandbox_name);
	activity_summarize(job->argv, handle->command);
	handle->tenant = exchange->connection->tenant;
	handle->started_unix_ms = clock_ms(CLOCK_REALTIME);
	handle->call = &exchange->call;
	handle->is_background = job->is_background;
	handle->has_terminal = job->terminal.rows;
	TAILQ_INSERT_TAIL(&handles, handle, entry);
}

void handle_end_input(struct handle *handle)
{
	if (handle->feeder) {
		handle->feeder->state = NULL;
		reply_failure(handle->feeder, ERR_CONFLICT, "the job ended before its input did");
	}
	handle->feeder = NULL;
	handle->input_stays_open = false;
}

void handle_unregister(struct handle *handle)
{
	if (*handle->id)
		TAILQ_REMOVE(&handles, handle, entry);
	*handle->id = '\0';
	handle_end_input(handle);
}

bool handle_is_in(const struct handle *handle, const struct exchange *exchange)
{
	const struct connection *caller = exchange->connection;

	return handle->tenant == caller->tenant &&
	       (!*caller->only_sandbox || streq(caller->only_sandbox, handle->sandbox_id)) &&
	       (streq(handle->sandbox_id, exchange->sandbox) ||
		streq(handle->sandbox_name, exchange->sandbox));
}

struct handle *handle_find(const struct exchange *exchange, const char *id)
{
	struct handle *handle;

	TAILQ_FOREACH_REVERSE(handle, &handles, handles, entry)
	if (streq(handle->id, id) && handle_is_in(handle, exchange))
		return handle;
	return NULL;
}

bool handle_is_running(const char *id)
{
	const struct handle *handle;

	TAILQ_FOREACH_REVERSE(handle, &handles, handles, entry)
	if (streq(handle->id, id))
		return handle->call->slot;
	return false;
}
