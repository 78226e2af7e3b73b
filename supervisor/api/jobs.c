/* /v1/run and /v1/sandboxes/{id}/exec: one job, with its output collected or streamed. */
#include "supervisor/api/handlers.h"
#include "supervisor/api/job.h"
#include "supervisor/http/body.h"
#include "supervisor/http/reply.h"

static const char *const stream_names[] = { "stdout", "stderr" };

static json_t *encode(const struct job *job, struct slice bytes)
{
	return job->fields.uses_base64 ? json_base64(bytes) : json_lossy(bytes);
}

static void send_output_event(struct job *job, size_t index, bool is_last)
{
	struct buffer *output = &job->outputs[index];
	struct slice whole = buffer_slice(output);

	if (!is_last && !job->fields.uses_base64)
		whole.size -= utf8_unfinished(whole.bytes, whole.size);
	if (whole.size && job->fields.uses_base64)
		reply_base64_event(job->exchange, stream_names[index], whole);
	else if (whole.size)
		reply_text_event(job->exchange, stream_names[index], "data", whole);
	buffer_consume(output, whole.size);
}

static void on_output(struct job *job, size_t index, struct slice bytes)
{
	struct exchange *exchange = job->exchange;
	bool is_streamed = job->fields.request.streamed;
	struct error err;

	/* Not a 429, which would invite the caller to run the job again. */
	job->lost_output |= !is_streamed && exchange_charge(exchange, bytes.size, &err) < 0;
	if (!job->lost_output && buffer_append(&job->outputs[index], bytes.bytes, bytes.size) < 0) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	} else if (is_streamed) {
		send_output_event(job, index, false);
		/* Escaping can make a window six times as large. */
		if (exchange_charge_stream(exchange, &err) < 0)
			reply_error(exchange, &err);
	} else {
		struct buffer *kept = &job->outputs[index];

		if (job->lost_output)
			buffer_truncate(kept,
					buffer_size(kept) - utf8_unfinished(buffer_bytes(kept),
									    buffer_size(kept)));
		exchange_return_credit(exchange);
	}
}

static json_t *number_if(bool is_known, uint64_t value)
{
	return is_known ? json_integer((json_int_t)value) : json_null();
}

static json_t *message_of(const struct job *job, const struct job_result *result)
{
	if (result->status == JOB_START_FAILED && job->fields.uses_shell &&
	    result->exit_code == 127)
		return json_string(
			"sh is missing from the sandbox, and `command` needs it; use `argv`");
	if (job->lost_output && !*result->message)
		return json_string("output was dropped, since your requests held all that the "
				   "server allows; run fewer at once, or stream");
	return *result->message ? json_lossy_text(result->message) : NULL;
}

static json_t *result_to_json(const struct job *job, const struct job_result *result)
{
	bool has_exit_code = result->signal == 0 && result->status != JOB_SANDBOX_LOST;
	bool has_gap =
		job->fields.request.keep == KEEP_BOTH && result->truncated && !job->lost_output;

	/* clang-format off */
	return json_pack("{ss so so so so sI sI sb so* so* sI sI sI so*}",
		"status", job_status_names[result->status],
		"exit_code", number_if(has_exit_code, result->exit_code),
		"signal", number_if(result->signal, result->signal),
		"stdout", encode(job, buffer_slice(&job->outputs[0])),
		"stderr", encode(job, buffer_slice(&job->outputs[1])),
		"stdout_bytes", (json_int_t)result->written[0],
		"stderr_bytes", (json_int_t)result->written[1],
		"truncated", result->truncated || job->lost_output,
		"stdout_head_bytes", has_gap ? number_if(true, result->head_size[0]) : NULL,
		"stderr_head_bytes", has_gap ? number_if(true, result->head_size[1]) : NULL,
		"wall_ms", (json_int_t)result->wall_ms,
		"cpu_ms", (json_int_t)result->cpu_ms,
		"max_rss_bytes", (json_int_t)result->max_rss_bytes,
		"message", message_of(job, result));
	/* clang-format on */
}

static void on_result(struct job *job, const struct job_result *result)
{
	/* The broker ends a one-shot sandbox with its job. */
	job->provision.owns_sandbox = false;
	if (job->fields.request.streamed) {
		for (size_t i = 0; i < COUNT(job->outputs); i++)
			send_output_event(job, i, true);
		reply_event(job->exchange, "result", result_to_json(job, result));
		exchange_stream_end(job->exchange, true);
	} else {
		reply_json(job->exchange, MHD_HTTP_OK, result_to_json(job, result));
	}
}

static void on_job_message(void *owner, const struct msg *msg)
{
	struct exchange *exchange = owner;
	struct job *job = exchange->state;

	if (msg->type == MSG_STARTED) {
		control_register(job, &msg->info);
		reply_event(exchange, "start",
			    json_pack("{ss ss}", "id", job->id, "sandbox", msg->info.id));
	} else if (msg->type == MSG_DATA) {
		on_output(job, msg->data.stream == STREAM_STDERR, msg->data.bytes);
	} else if (msg->type == MSG_CREDIT && job->feeder) {
		exchange_wake(job->feeder);
	} else if (msg->type == MSG_RESULT) {
		on_result(job, &msg->result);
	} else if (msg->type == MSG_ERROR) {
		router_pass_error(exchange, msg);
	}
	if (!exchange->call.slot) {
		control_unregister(job);
		provision_done(exchange);
	}
}

static void start_job(struct exchange *exchange)
{
	struct job *job = exchange->state;
	const struct job_fields *fields = &job->fields;

	if (router_ask(exchange, (struct msg){ .type = MSG_EXEC, .job = fields->request },
		       on_job_message) < 0)
		provision_done(exchange);
	else if (fields->request.has_input)
		call_feed(&exchange->call, fields->input, !fields->input_stays_open);
}

static int read_request(struct job *job, bool makes_sandbox, struct error *err)
{
	if (!(job->body = body_take_json(job->exchange, err)) ||
	    fields_check_known(job->body, FIELDS_JOB | (makes_sandbox ? FIELDS_SANDBOX : 0), err) <
		    0 ||
	    fields_read_job(job->body, &job->arena, &job->fields, err) < 0 ||
	    (makes_sandbox && fields_read_sandbox(job->body, &job->provision.fields, err) < 0))
		return -1;
	job->provision.fields.request.one_shot = true;
	return job->fields.request.streamed ? exchange_charge_stream(job->exchange, err) : 0;
}

static void on_body_end(struct exchange *exchange)
{
	struct job *job = exchange->state = calloc(1, sizeof(*job));
	bool makes_sandbox = !*exchange->sandbox;
	struct error err;

	if (!job) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
		return;
	}
	job->exchange = exchange;
	if (read_request(job, makes_sandbox, &err) < 0)
		reply_error(exchange, &err);
	else if (makes_sandbox)
		provision_start(exchange, start_job);
	else
		start_job(exchange);
}

static void on_close(struct exchange *exchange)
{
	struct job *job = exchange->state;

	if (!job)
		return;
	control_unregister(job);
	provision_done(exchange);
	for (size_t i = 0; i < COUNT(job->outputs); i++)
		buffer_done(&job->outputs[i]);
	arena_done(&job->arena);
	json_decref(job->body);
	free(job);
}

void jobs_start(struct exchange *exchange)
{
	static const struct exchange_handler handler = { body_collect, on_body_end, on_close };

	exchange->handler = &handler;
	body_expect_json(exchange);
}
