/* /v1/run and /v1/sandboxes/{id}/exec: one job, with its output collected or streamed. */
#include "supervisor/api/jobs.h"

#include "supervisor/api/handlers.h"
#include "supervisor/api/show.h"
#include "supervisor/http/guard.h"
#include "supervisor/jobs/background.h"

/* In a stream, the exchange's outputs hold only the start of a character that is not yet whole. */
static void send_text(struct exchange *exchange, size_t index, bool is_last)
{
	struct buffer *output = &exchange->outputs[index];
	struct slice whole = buffer_slice(output);

	if (!is_last)
		whole.size -= utf8_unfinished(whole.bytes, whole.size);
	if (whole.size)
		reply_bytes_event(exchange, stream_names[index], "data", whole, 0);
	buffer_consume(output, whole.size);
}

static void stream_output(struct exchange *exchange, size_t index, struct slice bytes)
{
	if (exchange->encoding != ENCODING_UTF8)
		reply_bytes_event(exchange, stream_names[index], "data", bytes, 0);
	else if (buffer_append(&exchange->outputs[index], bytes.bytes, bytes.size) == 0)
		send_text(exchange, index, false);
	else
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	/* Escaping can make a window six times as large. */
	request_charge_stream(exchange);
}

/* Not a 429, which would invite the caller to run the job again. */
bool jobs_may_hold(struct exchange *exchange, uint64_t size)
{
	struct job *job = exchange->state;
	struct error err;

	job->lost_output = job->lost_output || exchange_charge(exchange, size, &err) < 0;
	return !job->lost_output;
}

static void collect_output(struct exchange *exchange, size_t index, struct slice bytes)
{
	struct buffer *kept = &exchange->outputs[index];

	if (!jobs_may_hold(exchange, bytes.size))
		buffer_truncate(kept, buffer_size(kept) - utf8_unfinished(buffer_bytes(kept),
									  buffer_size(kept)));
	else if (buffer_append(kept, bytes.bytes, bytes.size) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	exchange_return_credit(exchange);
}

void jobs_add_output(struct exchange *exchange, size_t index, struct slice bytes)
{
	(exchange->fields->job.streamed ? stream_output : collect_output)(exchange, index, bytes);
}

static json_t *describe_result(const struct exchange *exchange, struct job_result result)
{
	static const char *const head_names[] = { "stdout_head_bytes", "stderr_head_bytes" };
	const struct job *job = exchange->state;
	bool has_gap =
		exchange->fields->job.keep == KEEP_BOTH && result.truncated && !job->lost_output;
	int failed = 0;

	result.truncated |= job->lost_output;
	if (job->lost_output && !*result.message)
		result.message = "output was dropped, since your requests held all that the "
				 "server allows; run fewer at once, or stream";

	AUTO_JSON json_t *shown = result_to_json(&result, exchange->fields->uses_shell);

	if (job->more)
		failed |= json_object_update(shown, job->more);
	if (exchange->notice)
		failed |= json_object_set_new(shown, "notice", json_lossy_text(exchange->notice));
	for (size_t i = 0; has_gap && i < COUNT(head_names); i++)
		failed |= json_object_set_new(shown, head_names[i],
					      number_if(true, result.head_size[i]));
	return failed ? NULL : json_incref(shown);
}

void jobs_on_message(struct exchange *exchange, const struct msg *msg)
{
	const struct fields *fields = exchange->fields;
	struct background *left;

	if (msg->type == MSG_STARTED && fields->job.is_background) {
		if ((left = background_adopt(exchange, msg, fields->uses_shell,
					     fields->max_kept ?: UNLIMITED)))
			reply_json(exchange, MHD_HTTP_ACCEPTED, handle_to_json(&left->handle));
	} else if (msg->type == MSG_STARTED) {
		reply_event(exchange, "start",
			    json_pack("{ss ss}", "id", msg->started.job_id, "sandbox",
				      msg->started.sandbox_id));
	} else if (msg->type == MSG_DATA) {
		jobs_add_output(exchange, msg->data.stream == STREAM_STDERR, msg->data.bytes);
	} else if (msg->type == MSG_RESULT && fields->job.streamed) {
		for (size_t i = 0; i < COUNT(exchange->outputs); i++)
			send_text(exchange, i, true);
		reply_last_event(exchange, "result", describe_result(exchange, msg->result));
	} else if (msg->type == MSG_RESULT) {
		reply_with_outputs(exchange, describe_result(exchange, msg->result));
	} else if (msg->type == MSG_ERROR) {
		request_pass_error(exchange, msg);
	}
}

static void start_job(struct exchange *exchange)
{
	const struct fields *fields = exchange->fields;

	request_exec(exchange, &fields->job, fields->input, fields->input_stays_open,
		     jobs_on_message);
}

void jobs_start(struct exchange *exchange)
{
	struct fields *fields = exchange->fields;

	if (!(exchange->state = request_alloc(exchange, sizeof(struct job))) ||
	    (fields->job.streamed && !request_charge_stream(exchange)))
		return;
	fields->sandbox.one_shot = true;
	exchange->encoding = (enum encoding)fields->encoding;
	if (*exchange->sandbox)
		start_job(exchange);
	else
		provision_start(exchange, start_job);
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
