#include "supervisor/tools/invocation.h"

#include "common/wire/codec.h"
#include "supervisor/client/settings.h"
#include "supervisor/jobs/background.h"
#include "supervisor/tools/answer.h"

/* A sandbox may have to finish ending, then be made, and may die again before it is used. */
#define ATTEMPTS_MAX 4

bool invocation_expect(struct exchange *exchange)
{
	const char *name = exchange_setting(exchange, "X-Cordon-Sandbox");

	if (exchange_setting(exchange, "X-Tool-Docker") ||
	    exchange_setting(exchange, "X-Tool-Runtime") || (name && !text_is_name(name)))
		return false;
	snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", name ?: "");
	return true;
}

/* If memory runs out, the exchange is left with no offer. */
void invocation_keep_offer(struct exchange *exchange, const struct offer *offer)
{
	struct msg copy = { MSG_OFFER, .offer = *offer };
	struct error err;

	exchange->offer.sandbox = NULL;
	if (*offer->sandbox && msg_copy(&copy, &exchange->arena, &copy, &err) == 0)
		exchange->offer = copy.offer;
}

static void take_offer(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;

	snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", exchange->offer.sandbox);
	invocation->stage = STAGE_OFFERED;
	invocation->handler->on_offer(exchange);
}

static void on_offer_message(struct exchange *exchange, const struct msg *msg)
{
	invocation_keep_offer(exchange, &msg->offer);
	if (exchange->offer.sandbox)
		take_offer(exchange);
	else
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
}

void invocation_ask_offer_here(struct exchange *exchange)
{
	request_ask(exchange, (struct msg){ .type = MSG_TOOLS }, on_offer_message);
}

void invocation_ask_offer(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	const char *name = exchange_setting(exchange, "X-Cordon-Sandbox");
	const char *container = exchange_setting(exchange, "X-Tool-Docker");

	invocation->runtime = exchange_setting(exchange, "X-Tool-Runtime");
	if (!invocation->runtime && container &&
	    !(invocation->runtime =
		      arena_printf(&exchange->arena, "docker-container:%s", container))) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	} else if (name && !text_is_name(name)) {
		reply_failure(exchange, ERR_INVALID,
			      "X-Cordon-Sandbox: \"%.100s\" is not " NAME_RULE, name);
	} else if (exchange->offer.sandbox &&
		   exchange->authorized_generation == settings.generation &&
		   now_ms() < exchange->authorized_ms + ANSWER_KEEPS_MS) {
		take_offer(exchange);
	} else {
		snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", name ?: "");
		invocation->stage = STAGE_ASKING;
		request_ask(exchange,
			    (struct msg){ .type = MSG_TOOLS, .runtime = invocation->runtime },
			    on_offer_message);
	}
}

void invocation_answer(struct exchange *exchange, json_t *answer)
{
	struct invocation *invocation = exchange->state;

	if (!answer) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
		return;
	}
	if (exchange->notice)
		answer_add_notice(answer, exchange->notice);
	invocation->handler->on_answer(exchange, answer);
}

/* A notice is the first text of a stream, and is then left out of the answer. */
static void on_started(struct exchange *exchange)
{
	const struct invocation *invocation = exchange->state;

	invocation->handler->on_output(
		exchange,
		slice_of_text(exchange->notice ? FORMAT("[%s]\n", exchange->notice) : ""));
	exchange->notice = NULL;
}

static void leave_running(struct exchange *exchange, const struct msg *started)
{
	const struct background *job = background_adopt(exchange, started, false, UNLIMITED);

	if (job)
		invocation_answer(exchange,
				  json_pack("{so ss}", "plain_text_response",
					    json_sprintf("started process %s", job->handle.id),
					    "id", job->handle.id));
}

/* Only the result says where the middle was left out, so what may lie near or past that waits. */
static void stream_output(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	struct tool_spec *spec = &invocation->spec;
	struct slice text = buffer_slice(&invocation->output);
	uint64_t half = spec->job.max_output / 2, before_gap = half - MIN(half, UTF8_CHAR_MAX);

	text.size = MIN(text.size, before_gap - spec->streamed);
	text.size -= utf8_unfinished(text.bytes, text.size);
	spec->streamed += text.size;
	invocation->handler->on_output(exchange, text);
	buffer_consume(&invocation->output, text.size);
}

static void on_output(struct exchange *exchange, struct slice bytes)
{
	struct invocation *invocation = exchange->state;
	struct buffer *output = &invocation->output;
	struct error err;

	if (invocation->spec.keeps_nothing)
		return;
	if (buffer_size(output) + bytes.size > TOOL_FILE_MAX) {
		reply_failure(exchange, ERR_TOO_LARGE, "the sandbox sent more than a tool may");
	} else if (invocation->spec.job.keep == KEEP_HEAD &&
		   exchange_charge(exchange, bytes.size, &err) < 0) {
		reply_error(exchange, &err);
	} else if (buffer_append(output, bytes.bytes, bytes.size) < 0) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	} else if (invocation->spec.job.streamed) {
		stream_output(exchange);
	} else {
		exchange_return_credit(exchange);
	}
}

static void on_opened(struct exchange *exchange, const struct msg *msg UNUSED)
{
	invocation_start_job(exchange);
}

/* Trying the job first costs a live sandbox nothing. After these two errors, nothing has run. */
static void on_refused(struct exchange *exchange, const struct msg *msg)
{
	struct invocation *invocation = exchange->state;
	bool is_not_ready = msg->error.code == ERR_NOT_FOUND || msg->error.code == ERR_CONFLICT;

	if (!is_not_ready)
		request_pass_error(exchange, msg);
	else if (invocation->spec.job.tool == TOOL_RUN_CODE ||
		 ++invocation->attempts == ATTEMPTS_MAX)
		reply_failure(exchange, ERR_UNAVAILABLE,
			      "the sandbox ended as soon as it was made");
	else
		request_ask(exchange,
			    (struct msg){ .type = MSG_OPEN, .runtime = invocation->runtime },
			    on_opened);
}

static void on_job_message(struct exchange *exchange, const struct msg *msg)
{
	struct invocation *invocation = exchange->state;

	if (msg->type == MSG_STARTED && invocation->spec.job.is_background)
		leave_running(exchange, msg);
	else if (msg->type == MSG_STARTED)
		on_started(exchange);
	else if (msg->type == MSG_DATA)
		on_output(exchange, msg->data.bytes);
	else if (msg->type == MSG_ERROR)
		on_refused(exchange, msg);
	else if (msg->type == MSG_RESULT && invocation->on_success &&
		 msg->result.status == JOB_EXITED && !msg->result.exit_code)
		invocation->on_success(exchange);
	else if (msg->type == MSG_RESULT)
		invocation_answer(exchange,
				  answer_of(&invocation->spec, &msg->result, &invocation->output));
}

void invocation_start_job(struct exchange *exchange)
{
	const struct tool_spec *spec = &((struct invocation *)exchange->state)->spec;

	request_exec(exchange, &spec->job, spec->input, false, on_job_message);
}
