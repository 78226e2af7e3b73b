#include "supervisor/jobs/handle.h"

#include <stdio.h>

#include "supervisor/http/reply.h"

struct handles handles = TAILQ_HEAD_INITIALIZER(handles);

void handle_register(struct handle *handle, const char *id, const char *sandbox_id,
		     const char *sandbox_name)
{
	snprintf(handle->id, sizeof(handle->id), "%s", id);
	snprintf(handle->sandbox_id, sizeof(handle->sandbox_id), "%s", sandbox_id);
	snprintf(handle->sandbox_name, sizeof(handle->sandbox_name), "%s", sandbox_name);
	handle->started_unix_ms = handle->started_unix_ms ?: clock_ms(CLOCK_REALTIME);
	TAILQ_INSERT_TAIL(&handles, handle, entry);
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

/* Ids are random, so no two jobs have the same. */
static struct handle *by_id(const char *id)
{
	struct handle *handle;

	TAILQ_FOREACH_REVERSE(handle, &handles, handles, entry)
	if (streq(handle->id, id))
		return handle;
	return NULL;
}

bool handle_is_callers(const struct exchange *exchange, const struct handle *handle)
{
	const struct connection *caller = exchange->connection;

	return handle->tenant == caller->tenant &&
	       (!*caller->only_sandbox || streq(caller->only_sandbox, handle->sandbox_id)) &&
	       (streq(handle->sandbox_id, exchange->sandbox) ||
		streq(handle->sandbox_name, exchange->sandbox));
}

struct handle *handle_find(const struct exchange *exchange, const char *id)
{
	struct handle *handle = by_id(id);

	return handle && handle_is_callers(exchange, handle) ? handle : NULL;
}

bool handle_is_anothers(const struct exchange *exchange)
{
	const struct handle *handle = by_id(exchange->job);

	return handle && streq(handle->sandbox_id, exchange->sandbox) &&
	       handle->tenant != exchange->connection->tenant;
}

bool handle_is_running(const char *id)
{
	const struct handle *handle = by_id(id);

	return handle && handle->call->slot;
}
