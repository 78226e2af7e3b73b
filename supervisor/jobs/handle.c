#include "supervisor/jobs/handle.h"

#include <stdio.h>

#include "supervisor/http/reply.h"

struct handles handles = TAILQ_HEAD_INITIALIZER(handles);

static void add(struct handle *handle, const char *id, const char *sandbox_id,
		const char *sandbox_name)
{
	snprintf(handle->id, sizeof(handle->id), "%s", id);
	snprintf(handle->sandbox_id, sizeof(handle->sandbox_id), "%s", sandbox_id);
	snprintf(handle->sandbox_name, sizeof(handle->sandbox_name), "%s", sandbox_name);
	TAILQ_INSERT_TAIL(&handles, handle, entry);
}

void handle_restore(struct handle *handle, const struct msg *saved, struct call *call)
{
	const struct saved_job *job = &saved->saved_job;

	*handle = (struct handle){ .tenant = saved->tenant,
				   .started_unix_ms = job->started_unix_ms,
				   .call = call,
				   .is_background = true,
				   .has_terminal = job->has_terminal,
				   .input_stays_open = job->input_stays_open };
	snprintf(handle->command, sizeof(handle->command), "%s", job->command);
	add(handle, job->id, saved->sandbox, job->sandbox_name);
}

void handle_register(struct handle *handle, struct exchange *exchange,
		     const struct job_request *job, const struct msg *started)
{
	add(handle, started->started.job_id, started->started.sandbox_id,
	    started->started.sandbox_name);
	activity_summarize(job->argv, handle->command);
	handle->tenant = exchange->connection->tenant;
	handle->started_unix_ms = clock_ms(CLOCK_REALTIME);
	handle->call = &exchange->call;
	handle->is_background = job->is_background;
	handle->has_terminal = job->terminal.rows;
}

static void on_exchange_free(struct exchange *exchange)
{
	handle_unregister(exchange->handle);
}

void handle_register_unplaced(struct exchange *exchange, const struct job_request *job)
{
	char id[ID_LENGTH + 1];

	if (!exchange->handle &&
	    !(exchange->handle = arena_alloc(&exchange->arena, 1, sizeof(*exchange->handle))))
		return;
	exchange->on_free = on_exchange_free;
	random_id(id);
	handle_register(
		exchange->handle, exchange, job,
		&(struct msg){ .started = { .sandbox_id = exchange->connection->only_sandbox,
					    .sandbox_name = exchange->sandbox,
					    .job_id = id } });
}

bool handle_place(struct handle *handle, const struct msg *sandbox)
{
	const struct sandbox_info *info = &sandbox->info;

	if (!*handle->sandbox_id && !info->stopped && handle->tenant == sandbox->tenant &&
	    (streq(handle->sandbox_name, info->id) || streq(handle->sandbox_name, info->name)))
		snprintf(handle->sandbox_id, sizeof(handle->sandbox_id), "%s", info->id);
	if (!streq(handle->sandbox_id, info->id))
		return false;
	snprintf(handle->sandbox_name, sizeof(handle->sandbox_name), "%s", info->name);
	return true;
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

static bool is_callers(const struct handle *handle, const struct exchange *exchange)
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
	if (streq(handle->id, id) && is_callers(handle, exchange))
		return handle;
	return NULL;
}

bool handle_is_anothers(const struct exchange *exchange)
{
	const struct handle *handle;

	TAILQ_FOREACH(handle, &handles, entry)
		if (streq(handle->id, exchange->job) &&
		    streq(handle->sandbox_id, exchange->sandbox))
			return handle->tenant != exchange->connection->tenant;
	return false;
}

bool handle_is_running(const char *id)
{
	const struct handle *handle;

	TAILQ_FOREACH_REVERSE(handle, &handles, handles, entry)
	if (streq(handle->id, id))
		return handle->call->slot;
	return false;
}
