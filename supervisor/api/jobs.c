/* /v1/run and /v1/sandboxes/{id}/exec: one job, with its output collected or streamed. */
#include "supervisor/api/handlers.h"
#include "supervisor/api/job.h"
#include "supervisor/api/provision.h"
#include "supervisor/http/guard.h"
#include "supervisor/jobs/background.h"
#include "supervisor/jobs/notice.h"

struct job {
	struct provision provision; /* used by /v1/run */
	struct exchange *exchange;
	struct job_fields fields;
	bool is_valid;
	struct error fault; /* if its request is not */
	/* Collected output; or in a stream, the start of a character that is not yet whole. */
	struct buffer outputs[2];
	bool lost_output; /* to the tenant's budget */
	const char *notice;
	struct handle handle;
};

const char *const stream_names[] = { "stdout", "stderr" };

json_t *output_to_json(enum encoding encoding, struct slice bytes)
{
	return encoding == ENCODING_BASE64 ? json_base64(bytes) : json_lossy(bytes);
}

static void send_output_event(struct job *job, size_t index, bool is_last)
{
	struct buffer *output = &job->outputs[index];
	struct slice whole = buffer_slice(output);

	if (!is_last)
		whole.size -= utf8_unfinished(whole.bytes, whole.size);
	if (whole.size)
		reply_text_event(job->exchange, stream_names[index], "data", whole);
	buffer_consume(output, whole.size);
}

static void stream_output(struct job *job, size_t index, struct slice bytes)
{
	struct exchange *exchange = job->exchange;
	struct error err;

	if (job->fields.encoding == ENCODING_RAW)
		reply_raw_event(exchange, stream_names[index], bytes);
	else if (job->fields.encoding == ENCODING_BASE64)
		reply_base64_event(exchange, stream_names[index], bytes);
	else if (buffer_append(&job->outputs[index], bytes.bytes, bytes.size) == 0)
		send_output_event(job, index, false);
	else
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	/* Escaping can make a window six times as large. */
	if (exchange_charge_stream(exchange, &err) < 0)
		reply_error(exchange, &err);
}

static void collect_output(struct job *job, size_t index, struct slice bytes)
{
	struct exchange *exchange = job->exchange;
	struct buffer *kept = &job->outputs[index];
	struct error err;

	/* Not a 429, which would invite the caller to run the job again. */
	job->lost_output |= exchange_charge(exchange, bytes.size, &err) < 0;
	if (job->lost_output)
		buffer_truncate(kept, buffer_size(kept) - utf8_unfinished(buffer_bytes(kept),
									  buffer_size(kept)));
	else if (buffer_append(kept, bytes.bytes, bytes.size) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	exchange_return_credit(exchange);
}

static json_t *message_of(const struct job_result *result, bool uses_shell)
{
	if (result->status == JOB_START_FAILED && uses_shell && result->exit_code == 127)
		return json_string(
			"sh is missing from the sandbox, and `command` needs it; use `argv`");
	return *result->message ? json_lossy_text(result->message) : NULL;
}

json_t *result_to_json(const struct job_result *result, bool uses_shell)
{
	bool has_exit_code = result->signal == 0 && result->status != JOB_SANDBOX_LOST;

	/* clang-format off */
	return json_pack("{ss so so ss ss sI sI sb sI sI sI so* so*}",
		"status", job_status_names[result->status],
		"exit_code", number_if(has_exit_code, result->exit_code),
		"signal", number_if(result->signal, result->signal),
		"stdout", "",
		"stderr", "",
		"stdout_bytes", (json_int_t)result->written[0],
		"stderr_bytes", (json_int_t)result->written[1],
		"truncated", result->truncated,
		"wall_ms", (json_int_t)result->wall_ms,
		"cpu_ms", (json_int_t)result->cpu_ms,
		"max_rss_bytes", (json_int_t)result->max_rss_bytes,
		"output_left_open", result->output_left_open ? json_true() : NULL,
		"message", message_of(result, uses_shell));
	/* clang-format on */
}

static json_t *describe_result(const struct job *job, struct job_result result)
{
	static const char *const head_names[] = { "stdout_head_bytes", "stderr_head_bytes" };
	bool has_gap =
		job->fields.request.keep == KEEP_BOTH && result.truncated && !job->lost_output;
	int failed = 0;

	result.truncated |= job->lost_output;
	if (job->lost_output && !*result.message)
		result.message = "output was dropped, since your requests held all that the "
				 "server allows; run fewer at once, or stream";

	AUTO_JSON json_t *shown = result_to_json(&result, job->fields.uses_shell);

	if (job->notice)
		failed |= json_object_set_new(shown, "notice", json_lossy_text(job->notice));
	for (size_t i = 0; has_gap && i < COUNT(job->outputs); i++)
		failed |= json_object_set_new(shown, head_names[i],
					      number_if(true, result.head_size[i]));
	return failed ? NULL : json_incref(shown);
}

static void on_result(struct job *job, const struct job_result *result)
{
	/* The broker ends a one-shot sandbox with its job. */
	job->provision.owns_sandbox = false;
	if (job->fields.request.streamed) {
		for (size_t i = 0; i < COUNT(job->outputs); i++)
			send_output_event(job, i, true);
		reply_event(job->exchange, "result", describe_result(job, *result));
		exchange_stream_end(job->exchange, true);
	} else {
		for (size_t i = 0; i < COUNT(job->outputs); i++)
			reply_attach(job->exchange, stream_names[i], &job->outputs[i],
				     job->fields.encoding == ENCODING_BASE64);
		reply_json(job->exchange, MHD_HTTP_OK, describe_result(job, *result));
	}
}

static void leave_running(struct job *job, const struct msg *started)
{
	struct background *left = background_adopt(job->exchange, &job->fields.request, started);

	if (!left)
		return;
	left->handle.input_stays_open = job->fields.input_stays_open;
	left->uses_shell = job->fields.uses_shell;
	left->notice = job->notice ? json_lossy_text(job->notice) : NULL;
	left->max_kept = MIN(left->max_kept, job->fields.max_kept ?: UNLIMITED);
	background_save(left);
	job->provision.owns_sandbox = false;
	reply_json(job->exchange, MHD_HTTP_ACCEPTED, handle_to_json(&left->handle));
}

static void on_job_message(void *owner, const struct msg *msg)
{
	struct exchange *exchange = owner;
	struct job *job = exchange->state;

	if (msg->type == MSG_NOTICE) {
		job->notice = notice_text(msg, &exchange->arena);
	} else if (msg->type == MSG_STARTED && job->fields.request.is_background) {
		leave_running(job, msg);
	} else if (msg->type == MSG_STARTED) {
		handle_register(&job->handle, exchange, &job->fields.request, msg);
		job->handle.input_stays_open = job->fields.input_stays_open;
		reply_event(exchange, "start",
			    json_pack("{ss ss}", "id", job->handle.id, "sandbox",
				      job->handle.sandbox_id));
	} else if (msg->type == MSG_DATA) {
		(job->fields.request.streamed ? stream_output : collect_output)(
			job, msg->data.stream == STREAM_STDERR, msg->data.bytes);
	} else if (msg->type == MSG_CREDIT && job->handle.feeder) {
		exchange_wake(job->handle.feeder);
	} else if (msg->type == MSG_RESULT) {
		on_result(job, &msg->result);
	} else if (msg->type == MSG_ERROR) {
		request_pass_error(exchange, msg);
	}
	if (!exchange->call.slot) {
		handle_unregister(&job->handle);
		provision_done(exchange);
	}
}

static void start_job(struct exchange *exchange)
{
	struct job *job = exchange->state;
	const struct job_fields *fields = &job->fields;

	if (request_try(exchange, (struct msg){ .type = MSG_EXEC, .job = fields->request },
			on_job_message) < 0)
		provision_done(exchange);
	else if (fields->request.has_input)
		call_feed(&exchange->call, fields->input, !fields->input_stays_open);
}

static void read_request(struct exchange *exchange)
{
	struct job *job = exchange->state;
	json_t *body = exchange->parsed;

	job->is_valid = fields_read_job(body, &exchange->arena, &job->fields, &job->fault) == 0 &&
			(*exchange->sandbox ||
			 fields_read_sandbox(body, &job->provision.fields, &job->fault) == 0);
}

static void on_request_read(struct exchange *exchange)
{
	struct job *job = exchange->state;

	job->provision.fields.request.one_shot = true;
	exchange->has_raw_events = job->fields.encoding == ENCODING_RAW;
	if (!job->is_valid ||
	    (job->fields.request.streamed && exchange_charge_stream(exchange, &job->fault) < 0))
		reply_error(exchange, &job->fault);
	else if (!*exchange->sandbox)
		provision_start(exchange, start_job);
	else
		start_job(exchange);
}

static void on_close(struct exchange *exchange)
{
	struct job *job = exchange->state;

	handle_unregister(&job->handle);
	provision_done(exchange);
	for (size_t i = 0; i < COUNT(job->outputs); i++)
		buffer_done(&job->outputs[i]);
}

/* If it returns NULL, it has answered. */
static struct job *new_job(struct exchange *exchange)
{
	static const struct exchange_handler handler = { .on_close = on_close };
	struct job *job = request_new_state(exchange, sizeof(*job), &handler);

	if (job)
		job->exchange = exchange;
	return job;
}

void jobs_start(struct exchange *exchange)
{
	if (new_job(exchange))
		exchange_offload(exchange, exchange->body_size, read_request, on_request_read);
}

/* The job is the runner's own code, so this needs nothing of the image. */
void jobs_connect(struct exchange *exchange)
{
	struct job *job = new_job(exchange);
	struct error err;

	if (!job)
		return;
	exchange->has_raw_events = true;
	if (fields_read_connect(exchange->parsed, &job->fields, &err) < 0 ||
	    exchange_charge_stream(exchange, &err) < 0) {
		reply_error(exchange, &err);
		return;
	}
	/* Not for a token, which could block anyone's page. With tokens, pages need keys anyway. */
	if (job->fields.host_port && !*exchange->connection->only_sandbox)
		guard_distrust_port(job->fields.host_port);
	start_job(exchange);
}
