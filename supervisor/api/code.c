/* /v1/sandboxes/{id}/code: a job whose output is a cell's records. */
#include "supervisor/api/handlers.h"
#include "supervisor/api/jobs.h"
#include "supervisor/cells/result.h"

struct cell {
	struct job job;
	struct buffer unread; /* the start of a record */
	size_t charged;       /* the most that that has held */
	uint64_t written[2];
	bool is_truncated, is_unreadable;
};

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
		add_record(exchange, record);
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
	if (msg->type == MSG_DATA)
		read_records(exchange, msg->data.bytes);
	else
		jobs_on_message(exchange, &passed);
}

static void on_close(struct exchange *exchange)
{
	buffer_done(&((struct cell *)exchange->state)->unread);
}

void code_run(struct exchange *exchange)
{
	struct cell *cell = exchange->state = request_alloc(exchange, sizeof(*cell));
	struct fields *fields = exchange->fields;

	if (!cell || (fields->job.streamed && !request_charge_stream(exchange)))
		return;
	exchange->on_close = on_close;
	cell->job.more = exchange->collected =
		json_pack("{s[] sn sn}", "results", "error", "execution_count");
	if (exchange->collected)
		request_exec(exchange, &fields->job, fields->input, false, on_message);
	else
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
}
