/* The code interpreter's routes, which are cells. */
#include "common/wire/cells.h"
#include "common/wire/limits.h"
#include "supervisor/cells/result.h"
#include "supervisor/e2b/state.h"

#define USUAL_CONTEXT "python"

/* The last two are from the image's own formatters. */
static const char *const formats[][2] = {
	{ "text/plain", "text" },
	{ "text/html", "html" },
	{ "text/markdown", "markdown" },
	{ "image/svg+xml", "svg" },
	{ "image/png", "png" },
	{ "image/jpeg", "jpeg" },
	{ "application/pdf", "pdf" },
	{ "text/latex", "latex" },
	{ "application/json", "json" },
	{ "application/javascript", "javascript" },
	{ "application/vnd.e2b.data+json", "data" },
	{ "application/vnd.e2b.chart+json", "chart" },
};

/* The SDK ends a line at U+2028 too. It takes the value. */
static void send_line(struct exchange *exchange, const char *type, json_t *line)
{
	AUTO_FREE char *text = json_object_set_new(line, "type", json_string(type)) < 0
				       ? NULL
				       : json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII);

	json_decref(line);
	exchange_stream_open(exchange, "application/x-ndjson");
	if (!text) {
		exchange_stream_end(exchange, false);
		return;
	}
	exchange_stream_write(exchange, text, strlen(text));
	exchange_stream_write(exchange, "\n", 1);
	request_charge_stream(exchange);
}

static json_t *result_of(struct cell_record record)
{
	AUTO_JSON json_t *forms = cell_result_to_json(record);
	json_t *result = json_pack("{sb}", "is_main_result", record.kind == CELL_VALUE);
	struct slice text = json_bytes(json_object_get(forms, "text/plain"));

	/* E2B gives a string without the quotes of its repr. */
	if (text.size >= 2 && strchr("'\"", *text.bytes) &&
	    *text.bytes == text.bytes[text.size - 1])
		json_object_set_new(forms, "text/plain",
				    json_lossy((struct slice){ text.bytes + 1, text.size - 2 }));
	for (size_t i = 0; i < COUNT(formats); i++) {
		json_object_set(result, formats[i][1], json_object_get(forms, formats[i][0]));
		json_object_del(forms, formats[i][0]);
	}
	json_object_set(result, "extra", forms);
	return result;
}

static void send_text(struct exchange *exchange, bool is_stderr, struct slice text)
{
	send_line(exchange, stream_names[is_stderr],
		  json_pack("{so sI}", "text", json_lossy(text), "timestamp",
			    (json_int_t)clock_ms(CLOCK_REALTIME) * 1000000));
}

static void send_record(struct exchange *exchange, struct cell_record record)
{
	struct e2b *it = e2b_of(exchange);

	if (record.kind == CELL_STDOUT || record.kind == CELL_STDERR || record.kind == CELL_NOTICE)
		send_text(exchange, record.kind != CELL_STDOUT, cell_take_field(&record));
	else if (record.kind == CELL_DISPLAY || record.kind == CELL_VALUE)
		send_line(exchange, "result", result_of(record));
	else if (record.kind == CELL_ERROR)
		send_line(exchange, "error", cell_error_to_json(record));
	else if (record.kind == CELL_COUNT)
		send_line(exchange, "number_of_executions",
			  json_pack("{sI}", "execution_count",
				    (json_int_t)cell_take_number(&record)));
	it->has_error |= record.kind == CELL_ERROR;
	it->cell.is_truncated |= record.kind == CELL_LEFT_OUT;
}

static void end_execution(struct exchange *exchange, const struct job_result *result)
{
	const struct e2b *it = e2b_of(exchange);

	if (result->truncated || it->cell.is_truncated || it->cell.is_unreadable)
		send_text(exchange, true,
			  slice_of_text("cordon: some output was left out, at a limit\n"));
	if (!it->has_error && (result->status != JOB_EXITED || result->exit_code))
		send_line(exchange, "error",
			  json_pack("{ss so ss}", "name", job_status_names[result->status], "value",
				    json_lossy_text(result->message), "traceback", ""));
	send_line(exchange, "end_of_execution", json_object());
	exchange_stream_end(exchange, true);
}

static void on_message(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_ERROR)
		request_pass_error(exchange, msg);
	else if (msg->type == MSG_RESULT && msg->result.status == JOB_SANDBOX_LOST)
		e2b_fail(exchange, E2B_IS_GONE, msg->result.message);
	else if (msg->type == MSG_RESULT && msg->result.status == JOB_START_FAILED &&
		 !exchange->status)
		reply_failure(exchange, ERR_INVALID, "%s", msg->result.message);
	else if (msg->type == MSG_RESULT)
		end_execution(exchange, &msg->result);
}

static const char *language_of(const json_t *body)
{
	const char *language = json_text_or(body, "language", NULL);

	return !language               ? NULL
	       : streq(language, "js") ? "javascript"
	       : streq(language, "ts") ? "typescript"
				       : language;
}

/* If false, it has answered. */
static bool translate(struct exchange *exchange, const char *context, bool is_streamed)
{
	const json_t *body = exchange->parsed;

	/* clang-format off */
	if (!request_translate(exchange, FIELDS_CELL, json_pack("{so so? ss? sO? ss ss sb}",
		"source", json_incref(e2b_member(body, "code")) ?: json_string(""),
		"context", context ? json_lossy_text(context) : NULL,
		"language", language_of(body),
		"env", e2b_member(body, "env_vars"),
		"cwd", e2b_path(exchange, json_text_or(body, "cwd", "~")),
		"user", e2b_of(exchange)->user,
		"stream", is_streamed)))
		return false;
	/* clang-format on */
	exchange->fields->job.user_is_optional = e2b_of(exchange)->user_is_optional;
	return true;
}

void e2b_execute(struct exchange *exchange)
{
	const char *context = json_text_or(exchange->parsed, "context_id", NULL);

	if (translate(exchange, context, true))
		code_start(exchange, context ? CODE_RUN : NULL, send_record, on_message);
}

/* Takes its name for its id. NULL if it is not listed. */
static json_t *find_context(const struct exchange *exchange, const char *name)
{
	json_t *context, *found = NULL;
	size_t index;

	json_array_foreach(exchange->collected, index, context) {
		json_object_set(context, "id", json_object_get(context, "name"));
		found = streq(json_text_or(context, "id", ""), name) ? context : found;
	}
	return found;
}

static void reply_with_context(struct exchange *exchange)
{
	reply_json(exchange, MHD_HTTP_OK, json_incref(find_context(exchange, exchange->job)));
}

static void on_context_made(struct exchange *exchange)
{
	if (translate(exchange, NULL, false))
		code_act(exchange, CODE_LIST, reply_with_context);
}

void e2b_create_context(struct exchange *exchange)
{
	random_id(exchange->job);
	if (translate(exchange, exchange->job, false))
		code_act(exchange, NULL, on_context_made);
}

static void reply_with_contexts(struct exchange *exchange)
{
	find_context(exchange, "");
	reply_json(exchange, MHD_HTTP_OK, json_incref(exchange->collected));
}

static void list_again(struct exchange *exchange)
{
	if (translate(exchange, NULL, false))
		code_act(exchange, CODE_LIST, reply_with_contexts);
}

/* To the SDK, Python's is there from the start. */
static void on_contexts_listed(struct exchange *exchange)
{
	if (find_context(exchange, USUAL_CONTEXT))
		reply_with_contexts(exchange);
	else if (translate(exchange, NULL, false))
		code_act(exchange, NULL, list_again);
}

void e2b_list_contexts(struct exchange *exchange)
{
	if (translate(exchange, NULL, false))
		code_act(exchange, CODE_LIST, on_contexts_listed);
}

void e2b_restart_context(struct exchange *exchange)
{
	if (translate(exchange, exchange->job, false))
		code_act(exchange, CODE_RESTART, reply_empty);
}

void e2b_remove_context(struct exchange *exchange)
{
	if (translate(exchange, exchange->job, false))
		code_act(exchange, CODE_REMOVE, reply_empty);
}
