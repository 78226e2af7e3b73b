/* /v1/sandboxes/{id}/code: a job whose output is a cell's records. */
#include "supervisor/api/code.h"
#include "supervisor/api/handlers.h"
#include "supervisor/api/jobs.h"
#include "supervisor/cells/result.h"

static void add_result(struct exchange *exchange, struct cell_record record)
{
	if (exchange->fields->job.streamed) {
		reply_event(exchange, "display", cell_result_to_json(record));
		request_charge_stream(exchange);
	} else if (jobs_may_hold(exchange, cell_result_weight(record)) &&
		   json_array_append_new(json_object_get(exchange->collected, "results"),
					 cell_result_to_json(record)) < 0) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	}
}

/* What a cell has one of is bounded by the size of a record, which has been charged for. */
static void add_record(struct exchange *exchange, struct cell_record record)
{
	struct cell *cell = exchange->state;
	json_t *collected = exchange->collected;

	if (record.kind == CELL_STDOUT || record.kind == CELL_STDERR) {
		struct slice text = cell_take_field(&record);

		cell->written[record.kind == CELL_STDERR] += text.size;
		jobs_add_output(exchange, record.kind == CELL_STDERR, text);
	} else if (record.kind == CELL_DISPLAY || record.kind == CELL_VALUE) {
		add_result(exchange, record);
	} else if (record.kind == CELL_ERROR) {
		json_object_set_new(collected, "error", cell_error_to_json(record));
	} else if (record.kind == CELL_NOTICE) {
		json_object_set_new(collected, "notice", json_lossy(cell_take_field(&record)));
	} else if (record.kind == CELL_COUNT) {
		json_object_set_new(collected, "execution_count",
				    json_integer((json_int_t)cell_take_number(&record)));
	} else if (record.kind == CELL_LEFT_OUT) {
		cell->is_truncated = true;
		for (size_t i = 0; i < COUNT(cell->written); i++) {
			cell->written[i] += cell_take_number(&record);
			cell->written[i] = MIN(cell->written[i], JSON_INTEGER_MAX);
		}
	}
}

static void read_records(struct exchange *exchange, struct slice bytes)
{
	struct cell *cell = exchange->state;
	size_t size = buffer_size(&cell->unread) + bytes.size;
	struct cell_record record;
	int taken = 0;

	cell->is_unreadable =
		cell->is_unreadable ||
		(size > cell->charged && !jobs_may_hold(exchange, size - cell->charged)) ||
		buffer_append(&cell->unread, bytes.bytes, bytes.size) < 0;
	cell->charged = MAX(cell->charged, size);
	bytes = buffer_slice(&cell->unread);
	while (!cell->is_unreadable && exchange->call.slot &&
	       (taken = cell_take_record(&bytes, &record)) > 0)
		cell->take_record(exchange, record);
	cell->is_unreadable |= taken < 0;
	buffer_consume(&cell->unread, buffer_size(&cell->unread) - bytes.size);
	/* Otherwise it is returned as the client reads. */
	if (!buffer_size(&exchange->unsent))
		exchange_return_credit(exchange);
}

/* A caller who looks only at `error` must not take a cell that was cut short for a success. */
static void settle(struct exchange *exchange, struct job_result *result)
{
	const struct cell *cell = exchange->state;

	memcpy(result->written, cell->written, sizeof(result->written));
	result->truncated |= cell->is_truncated || cell->is_unreadable;
	if (json_is_null(json_object_get(exchange->collected, "error")) &&
	    (result->status != JOB_EXITED || result->exit_code))
		json_object_set_new(exchange->collected, "error",
				    json_pack("{ss so ss}", "name",
					      job_status_names[result->status], "value",
					      json_lossy_text(result->message), "traceback", ""));
}

static void on_message(struct exchange *exchange, const struct msg *msg)
{
	struct msg passed = *msg;

	if (msg->type == MSG_RESULT)
		settle(exchange, &passed.result);
	jobs_on_message(exchange, &passed);
}

static void on_any_message(struct exchange *exchange, const struct msg *msg)
{
	const struct cell *cell = exchange->state;

	if (msg->type == MSG_DATA)
		read_records(exchange, msg->data.bytes);
	else if (msg->type == MSG_RESULT && msg->result.status == JOB_EXITED &&
		 msg->result.exit_code == CELL_EXIT_NO_CONTEXT)
		reply_failure(exchange, ERR_NOT_FOUND, "there is no context \"%s\"",
			      exchange->fields->context);
	else
		cell->listener(exchange, msg);
}

static void on_close(struct exchange *exchange)
{
	buffer_done(&((struct cell *)exchange->state)->unread);
}

void code_start(struct exchange *exchange, const char *action, record_taker *take_record,
		exchange_listener *listener)
{
	struct cell *cell = exchange->state;
	struct job_request *job = &exchange->fields->job;

	cell->take_record = take_record;
	cell->listener = listener;
	exchange->on_close = on_close;
	if (action)
		job->argv.items[job->argv.count++] = action;
	if (!job->streamed || request_charge_stream(exchange))
		request_exec(exchange, job, exchange->fields->input, false, on_any_message);
}

void code_run(struct exchange *exchange)
{
	struct cell *cell = exchange->state = request_alloc(exchange, sizeof(*cell));

	if (!cell)
		return;
	cell->job.more = exchange->collected =
		json_pack("{s[] sn sn}", "results", "error", "execution_count");
	if (exchange->collected)
		code_start(exchange, NULL, add_record, on_message);
	else
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
}

static void add_context(struct exchange *exchange, struct cell_record record)
{
	if (record.kind != CELL_CONTEXT || !jobs_may_hold(exchange, cell_result_weight(record)))
		return;

	struct slice name = cell_take_field(&record), language = cell_take_field(&record);

	json_array_append_new(exchange->collected,
			      json_pack("{so so so}", "name", json_lossy(name), "language",
					json_lossy(language), "cwd",
					json_lossy(cell_take_field(&record))));
}

static void on_action_message(struct exchange *exchange, const struct msg *msg)
{
	const struct job_result *result = &msg->result;

	if (msg->type == MSG_ERROR)
		request_pass_error(exchange, msg);
	else if (msg->type == MSG_RESULT && result->status == JOB_EXITED && !result->exit_code)
		((struct cell *)exchange->state)->on_done(exchange);
	else if (msg->type == MSG_RESULT)
		reply_failure(exchange,
			      result->status == JOB_START_FAILED ? ERR_INVALID : ERR_UNAVAILABLE,
			      "%s", result->message);
}

void code_act(struct exchange *exchange, const char *action, exchange_action *then)
{
	((struct cell *)exchange->state)->on_done = then;
	json_decref(exchange->collected);
	exchange->collected = json_array();
	code_start(exchange, action, add_context, on_action_message);
}

static void act_on_context(struct exchange *exchange, const char *action, exchange_action *then)
{
	if ((exchange->state = request_alloc(exchange, sizeof(struct cell))) &&
	    request_translate(
		    exchange, FIELDS_CELL,
		    json_pack("{ss so so}", "source", "", "context",
			      *exchange->job ? json_lossy_text(exchange->job) : json_null(), "user",
			      json_lossy_text(request_parameter(exchange, "user") ?: ""))))
		code_act(exchange, action, then);
}

static void reply_with_contexts(struct exchange *exchange)
{
	reply_json(exchange, MHD_HTTP_OK, json_pack("{sO}", "contexts", exchange->collected));
}

void code_list_contexts(struct exchange *exchange)
{
	act_on_context(exchange, CODE_LIST, reply_with_contexts);
}

void code_restart_context(struct exchange *exchange)
{
	act_on_context(exchange, CODE_RESTART, reply_empty);
}

void code_remove_context(struct exchange *exchange)
{
	act_on_context(exchange, CODE_REMOVE, reply_empty);
}
