/* /v1/run and /v1/sandboxes/{id}/exec: one job, with its output collected or streamed. */
#include "supervisor/api/handlers.h"
#include "supervisor/api/job.h"
#include "supervisor/api/provision.h"
#include "supervisor/http/guard.h"
#include "supervisor/jobs/background.h"

struct job {
	struct provision provision; /* used by /v1/run */
	struct exchange *exchange;
	const struct fields *fields;
	/* Collected output; or in a stream, the start of a character that is not yet whole. */
	struct buffer outputs[2];
	bool lost_output; /* to the tenant's budget */
	const char *notice;
	struct handle handle;
};

const char *const stream_names[] = { "stdout", "stderr" };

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

	if (job->fields->encoding == ENCODING_RAW)
		reply_raw_event(exchange, stream_names[index], bytes);
	else if (job->fields->encoding == ENCODING_BASE64)
		reply_base64_event(exchange, stream_names[index], bytes);
	else if (buffer_append(&job->outputs[index], bytes.bytes, bytes.size) == 0)
		send_output_event(job, index, false);
	else
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	/* Escaping can make a window six times as large. */
	request_charge_stream(exchange);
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
	bool has_gap = job->fields->job.keep == KEEP_BOTH && result.truncated && !job->lost_output;
	int failed = 0;

	result.truncated |= job->lost_output;
	if (job->lost_output && !*result.message)
		result.message = "output was dropped, since your requests held all that the "
				 "server allows; run fewer at once, or stream";

	AUTO_JSON json_t *shown = result_to_json(&result, job->fields->uses_shell);

	if (job->notice)
		failed |= json_object_set_new(shown, "notice", json_lossy_text(job->notice));
	for (size_t i = 0; has_gap && i < COUNT(job->outputs); i++)
		failed |= json_object_set_new(shown, head_names[i],
					      number_if(true, result.head_size[i]));
	return failed ? NULL : json_incref(shown);
}

static void on_result(struct job *job, const struct job_result *result)
{
	/* The core ends a one-shot sandbox with its job. */
	job->provision.owns_sandbox = false;
	if (job->fields->job.streamed) {
		for (size_t i = 0; i < COUNT(job->outputs); i++)
			send_output_event(job, i, true);
		reply_event(job->exchange, "result", describe_result(job, *result));
		exchange_stream_end(job->exchange, true);
	} else {
		for (size_t i = 0; i < COUNT(job->outputs); i++)
			reply_attach(job->exchange, stream_names[i], &job->outputs[i],
				     job->fields->encoding == ENCODING_BASE64);
		reply_json(job->exchange, MHD_HTTP_OK, describe_result(job, *result));
	}
}

static void leave_running(struct job *job, const struct msg *started)
{
	struct background *left = background_adopt(job->exchange, &job->fields->job, started);

	if (!left)
		return;
	left->handle.input_stays_open = job->fields->input_stays_open;
	left->uses_shell = job->fields->uses_shell;
	left->notice = job->notice ? json_lossy_text(job->notice) : NULL;
	left->max_kept = MIN(left->max_kept, job->fields->max_kept ?: UNLIMITED);
	background_save(left);
	job->provision.owns_sandbox = false;
	reply_json(job->exchange, MHD_HTTP_ACCEPTED, handle_to_json(&left->handle));
}

static void on_job_message(struct exchange *exchange, const struct msg *msg)
{
	struct job *job = exchange->state;

	if (msg->type == MSG_NOTICE) {
		job->notice = notice_text(msg, &exchange->arena);
	} else if (msg->type == MSG_STARTED && job->fields->job.is_background) {
		leave_running(job, msg);
	} else if (msg->type == MSG_STARTED) {
		handle_register(&job->handle, exchange, &job->fields->job, msg);
		job->handle.input_stays_open = job->fields->input_stays_open;
		reply_event(exchange, "start",
			    json_pack("{ss ss}", "id", job->handle.id, "sandbox",
				      job->handle.sandbox_id));
	} else if (msg->type == MSG_DATA) {
		(job->fields->job.streamed ? stream_output : collect_output)(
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
	const struct fields *fields = exchange->fields;

	if (request_try(exchange, (struct msg){ .type = MSG_EXEC, .job = fields->job },
			on_job_message) < 0)
		provision_done(exchange);
	else if (fields->job.has_input)
		call_feed(&exchange->call, fields->input, !fields->input_stays_open);
}

static void on_close(struct exchange *exchange)
{
	struct job *job = exchange->state;

	handle_unregister(&job->handle);
	provision_done(exchange);
	for (size_t i = 0; i < COUNT(job->outputs); i++)
		buffer_done(&job->outputs[i]);
}

void jobs_start(struct exchange *exchange)
{
	struct job *job = request_new_state(exchange, sizeof(*job), on_close);
	struct fields *fields = exchange->fields;

	if (!job || (fields->job.streamed && !request_charge_stream(exchange)))
		return;
	job->exchange = exchange;
	job->fields = fields;
	fields->sandbox.one_shot = true;
	exchange->has_raw_events = fields->encoding == ENCODING_RAW;
	if (*exchange->sandbox)
		start_job(exchange);
	else
		provision_start(exchange, fields, start_job);
}

/* The job is the runner's own code, so this needs nothing of the image. */
void jobs_connect(struct exchange *exchange)
{
	static const char *argv[] = { "(connection)" };
	struct fields *fields = exchange->fields;

	fields->job.argv = (struct strings){ argv, COUNT(argv) };
	fields->job.streamed = fields->job.has_input = fields->input_stays_open = true;
	fields->encoding = ENCODING_RAW;
	/* Not for a token, which could block anyone's page. With tokens, pages need keys anyway. */
	if (fields->host_port && !*exchange->connection->only_sandbox)
		guard_distrust_port(fields->host_port);
	jobs_start(exchange);
}
