#include "supervisor/api/request.h"

#include "common/base/units.h"
#include "supervisor/api/fields.h"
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

void *request_alloc(struct exchange *exchange, size_t size)
{
	void *memory = arena_alloc(&exchange->arena, 1, size);

	if (!memory)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	return memory;
}

bool request_translate(struct exchange *exchange, unsigned sets, json_t *body)
{
	struct fields *fields = arena_alloc(&exchange->arena, 1, sizeof(*fields));
	struct error err;

	error_no_memory(&err);
	exchange->parsed = exchange->parsed ?: json_object();
	/* The fields borrow from it. */
	if (json_object_set_new(exchange->parsed, "", body) == 0 && fields &&
	    fields_read(body, sets, &exchange->arena, fields, &err) == 0)
		exchange->fields = fields;
	else
		reply_error(exchange, &err);
	return !exchange->status;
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

bool request_admit_body(struct exchange *exchange, uint64_t max_stream)
{
	uint64_t size = exchange_declared_size(exchange);

	if (size <= max_stream || size == UNLIMITED)
		return true;
	reply_failure(exchange, ERR_TOO_LARGE, "body: %s is over this profile's max_stream of %s",
		      QUANTITY(UNIT_BYTES, size), QUANTITY(UNIT_BYTES, max_stream));
	return false;
}

/* What a caller is told when its sandbox is not the one that ran its last job. */
static const char *notice_text(const struct msg *notice, struct arena *arena)
{
	const char *news =
		notice->has_stopped
			? "the sandbox has started again; " SANDBOX_WORKSPACE
			  " and HOME are as they were, but its processes and " SANDBOX_TMP
			  " are gone"
			: "this is a new sandbox, and the last one's files are gone, "
			  "apart from mounted folders";

	return arena_printf(arena, "%s: %s", news, notice->text) ?: news;
}

static void follow_job(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_STARTED)
		exchange->handle->max_input = msg->started.max_input;
	if (msg->type == MSG_NOTICE)
		exchange->notice = notice_text(msg, &exchange->arena);
	else if (msg->type == MSG_STARTED && !exchange->handle->is_background)
		handle_register(exchange->handle, msg->started.job_id, msg->started.sandbox_id,
				msg->started.sandbox_name);
	else if (msg->type == MSG_CREDIT && exchange->handle->feeder)
		exchange_wake(exchange->handle->feeder);
	else if (msg_ends_call(msg->type))
		handle_unregister(exchange->handle);
	/* The core ends a one-shot sandbox with its job. */
	if (msg->type == MSG_RESULT)
		exchange->owns_sandbox = false;
}

static void on_abandon(struct exchange *exchange)
{
	struct msg removal = { .type = MSG_REMOVE,
			       .key = exchange->connection->key,
			       .sandbox = exchange->sandbox };
	struct error left_to_idle;

	if (exchange->handle)
		handle_unregister(exchange->handle);
	if (exchange->owns_sandbox)
		call_open(NULL, removal, NULL, NULL, &left_to_idle);
	exchange->owns_sandbox = false;
}

/* Turning output into JSON is the tenant's work, as parsing its bodies is. */
static void on_answer(void *owner, const struct msg *msg)
{
	struct exchange *exchange = owner;
	uint64_t start = share_start_work(exchange->connection->tenant);

	if (exchange->handle)
		follow_job(exchange, msg);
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

	/* An earlier job's would be taken for this call's. */
	if (exchange->handle)
		handle_unregister(exchange->handle);
	exchange->handle = NULL;
	request.key = exchange->connection->key;
	request.sandbox = exchange->sandbox;
	exchange->listener = listener;
	exchange->listener_takes_errors = true;
	exchange->on_abandon = on_abandon;
	if (call_open(&exchange->call, request, on_answer, exchange, &err) < 0) {
		reply_error(exchange, &err);
		return -1;
	}
	return 0;
}

void request_ask(struct exchange *exchange, struct msg request, exchange_listener *listener)
{
	request_try(exchange, request, listener);
	exchange->listener_takes_errors = false;
}

void request_exec(struct exchange *exchange, const struct job_request *job, struct slice input,
		  bool input_stays_open, exchange_listener *listener)
{
	struct handle *handle = request_alloc(exchange, sizeof(*handle));
	char id[ID_LENGTH + 1];

	if (!handle || request_try(exchange, (struct msg){ MSG_EXEC, .job = *job }, listener) < 0)
		return;
	exchange->handle = handle;
	*handle = (struct handle){ .tenant = exchange->connection->tenant,
				   .call = &exchange->call,
				   .is_background = job->is_background,
				   .has_terminal = job->terminal.rows,
				   .input_stays_open = input_stays_open };
	activity_summarize(job->argv, handle->command);
	if (!job->port && !job->watch)
		call_mark(&exchange->call,
			  activity_note_job(handle->tenant, exchange->sandbox, job));
	/* No STARTED will name it, or its sandbox, which waits for handle_place(). */
	if (!job->streamed) {
		random_id(id);
		handle_register(handle, id, exchange->connection->only_sandbox, exchange->sandbox);
	}
	if (job->has_input)
		call_feed(&exchange->call, input, !input_stays_open);
}

static void on_whose_sandbox(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_SANDBOX)
		reply_failure(exchange, ERR_DENIED,
			      "sandbox \"%s\" is tenant %s's: an admin can list its jobs, and stop "
			      "or remove it, but cannot read or steer a job",
			      exchange->sandbox, msg->info.tenant);
	else
		reply_failure(exchange, ERR_NOT_FOUND,
			      "sandbox \"%s\" has no running job \"%s\", and no result of one",
			      exchange->sandbox, exchange->job);
}

/* An admin, who can list another tenant's job, is told why it is refused. */
struct handle *request_find_job(struct exchange *exchange)
{
	struct handle *job = handle_find(exchange, exchange->job);

	if (!job && handle_is_anothers(exchange))
		request_try(exchange, (struct msg){ .type = MSG_LIST }, on_whose_sandbox);
	else if (!job)
		on_whose_sandbox(exchange, &(struct msg){ .type = MSG_DONE });
	return job;
}

void request_pass_error(struct exchange *exchange, const struct msg *msg)
{
	struct error err = error_of_msg(msg);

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

bool request_ends_transfer(struct exchange *exchange, const struct msg *msg)
{
	const struct job_result *result = &msg->result;

	if (msg->type != MSG_RESULT)
		return false;
	if (result->status != JOB_EXITED || result->exit_code != 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "the transfer was cut short: %s",
			      result->message);
	else if (result->truncated)
		reply_failure(exchange, ERR_TOO_LARGE,
			      "the file is over this profile's max_stream");
	else
		return true;
	return false;
}
