#include "supervisor/api/request.h"

#include "supervisor/client/settings.h"
#include "supervisor/http/share.h"
#include "supervisor/jobs/handle.h"

/* How long past its expiry a token can go on with a request that is under way. */
#define AUTHORIZED_MS SECOND_MS

const char *request_parameter(const struct exchange *exchange, const char *name)
{
	return MHD_lookup_connection_value(exchange->connection->http, MHD_GET_ARGUMENT_KIND, name);
}

bool request_switch(const struct exchange *exchange, const char *name)
{
	return streq(request_parameter(exchange, name) ?: "", "true");
}

void *request_new_state(struct exchange *exchange, size_t size, exchange_action *on_close)
{
	if ((exchange->state = arena_alloc(&exchange->arena, 1, size)))
		exchange->on_close = on_close;
	else
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	return exchange->state;
}

bool request_charge_stream(struct exchange *exchange)
{
	uint64_t held = MAX(buffer_size(&exchange->unsent), WINDOW_SIZE);
	struct error err;

	if (held > exchange->charged_for_stream &&
	    exchange_charge(exchange, held - exchange->charged_for_stream, &err) < 0) {
		reply_error(exchange, &err);
		return false;
	}
	exchange->charged_for_stream = MAX(exchange->charged_for_stream, held);
	return true;
}

/* Turning output into JSON is the tenant's work, as parsing its bodies is. */
static void on_answer(void *owner, const struct msg *msg)
{
	struct exchange *exchange = owner;
	uint64_t start = share_start_work(exchange->connection->tenant);

	if (exchange->handle && msg_ends_call(msg->type))
		handle_unregister(exchange->handle);
	if (msg->type == MSG_ERROR && !exchange->listener_takes_errors)
		request_pass_error(exchange, msg);
	else
		exchange->listener(exchange, msg);
	if (exchange->connection->knows_key)
		share_end_work(exchange->connection->tenant, start);
}

int request_try(struct exchange *exchange, struct msg request, exchange_listener *listener)
{
	struct error err;

	request.key = exchange->connection->key;
	request.sandbox = exchange->sandbox;
	exchange->listener = listener;
	exchange->listener_takes_errors = true;
	if (call_open(&exchange->call, request, on_answer, exchange, &err) < 0) {
		reply_error(exchange, &err);
		return -1;
	}
	if (request.type == MSG_EXEC && !request.job.port)
		call_mark(&exchange->call, activity_note_job(exchange->connection->tenant,
							     exchange->sandbox, &request.job));
	if (request.type == MSG_EXEC && !request.job.is_background &&
	    (!request.job.streamed || request.job.tool != TOOL_NONE))
		handle_register_unplaced(exchange, &request.job);
	return 0;
}

void request_ask(struct exchange *exchange, struct msg request, exchange_listener *listener)
{
	request_try(exchange, request, listener);
	exchange->listener_takes_errors = false;
}

void request_reply_empty(struct exchange *exchange, const struct msg *msg UNUSED)
{
	reply_empty(exchange);
}

static void free_list(struct exchange *exchange)
{
	json_decref(exchange->state);
}

void request_ask_list(struct exchange *exchange, struct msg request, exchange_listener *listener)
{
	exchange->on_close = free_list;
	exchange->state = json_array();
	request_ask(exchange, request, listener);
}

void request_pass_error(struct exchange *exchange, const struct msg *msg)
{
	struct error err;

	error_set(&err, (enum error_code)msg->error.code, "%s", msg->error.message);
	err.retry_after_s = msg->error.retry_after_s;
	reply_error(exchange, &err);
}

void request_note_authorized(struct exchange *exchange)
{
	exchange->authorized_ms = now_ms();
	exchange->authorized_generation = settings.generation;
}

static void on_authorized_again(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type != MSG_TENANT || msg->tenant != exchange->connection->tenant) {
		reply_failure(exchange, ERR_UNAUTHENTICATED,
			      "your access has been revoked, or has expired");
		return;
	}
	request_note_authorized(exchange);
	exchange_wake(exchange);
}

bool request_is_still_authorized(struct exchange *exchange)
{
	if (exchange->authorized_generation == settings.generation &&
	    now_ms() < exchange->authorized_ms + AUTHORIZED_MS)
		return true;
	if (!exchange->call.slot)
		request_try(exchange, (struct msg){ .type = MSG_AUTH, .auth.is_free = true },
			    on_authorized_again);
	return false;
}

bool request_transfer_succeeded(struct exchange *exchange, const struct msg *ending)
{
	const struct job_result *result = &ending->result;

	if (ending->type == MSG_ERROR)
		request_pass_error(exchange, ending);
	else if (result->status != JOB_EXITED || result->exit_code != 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "the transfer was cut short: %s",
			      result->message);
	else if (result->truncated)
		reply_failure(exchange, ERR_TOO_LARGE,
			      "the file is over this profile's max_stream");
	else
		return true;
	return false;
}

const char *notice_text(const struct msg *notice, struct arena *arena)
{
	const char *news = notice->has_stopped
				   ? "the sandbox has started again; " SANDBOX_WORKSPACE
				     " is as it was, but its processes and " SANDBOX_TMP " are gone"
				   : "this is a new sandbox, and the last one's files are gone, "
				     "apart from mounted folders";

	return arena_printf(arena, "%s: %s", news, notice->text) ?: news;
}
