#include "supervisor/tools/invocation.h"

#include "common/base/text.h"
#include "supervisor/api/router.h"
#include "supervisor/http/reply.h"
#include "supervisor/jobs/notice.h"
#include "supervisor/settings.h"
#include "supervisor/tools/answer.h"

/* A sandbox may have to be seen off, then made, and may die again before it is used. */
#define ATTEMPTS_MAX 4

/* An offer that came before a slow body is asked for again. */
#define OFFER_KEEPS_MS 20

void *invocation_new(struct exchange *exchange, size_t size,
		     const struct invocation_handler *handler)
{
	struct invocation *invocation = exchange->state = calloc(1, size);

	if (invocation)
		invocation->handler = handler;
	else
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	return invocation;
}

void invocation_free(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;

	if (!invocation)
		return;
	provision_done(exchange);
	process_wait_done(&invocation->wait);
	buffer_done(&invocation->output);
	buffer_done(&invocation->deployment.ports);
	buffer_done(&invocation->order.edits);
	arena_done(&invocation->arena);
	json_decref(invocation->body);
	free(invocation);
}

bool invocation_expect(struct exchange *exchange)
{
	const char *name = exchange_setting(exchange, "X-Cordon-Sandbox");

	if (exchange_setting(exchange, "X-Tool-Docker") ||
	    exchange_setting(exchange, "X-Tool-Runtime") || (name && !text_is_name(name)))
		return false;
	snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", name ?: "");
	return true;
}

static bool copy_text(const char **text, struct arena *arena)
{
	return (*text = arena_text(arena, *text, strlen(*text)));
}

/* Without the memory it keeps none. */
void invocation_keep_offer(struct exchange *exchange, const struct offer *offer)
{
	struct arena *arena = &exchange->arena;
	struct offer copy = *offer;

	exchange->offer.sandbox = NULL;
	if (!*offer->sandbox || !copy_text(&copy.sandbox, arena) ||
	    !copy_text(&copy.profile, arena) || !copy_text(&copy.teardown, arena) ||
	    !copy_text(&copy.forwarded, arena) || !copy_text(&copy.host_boot_id, arena) ||
	    !(copy.languages.items = arena_alloc(arena, copy.languages.count + 1, sizeof(char *))))
		return;
	for (size_t i = 0; i < copy.languages.count; i++) {
		copy.languages.items[i] = offer->languages.items[i];
		if (!copy_text(&copy.languages.items[i], arena))
			return;
	}
	exchange->offer = copy;
}

static void take_offer(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;

	snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", exchange->offer.sandbox);
	invocation->offer = exchange->offer;
	invocation->stage = STAGE_OFFERED;
	invocation->handler->on_offer(exchange);
}

static void on_offer_message(void *owner, const struct msg *msg)
{
	struct exchange *exchange = owner;

	if (msg->type != MSG_OFFER) {
		router_pass_error(exchange, msg);
		return;
	}
	invocation_keep_offer(exchange, &msg->offer);
	if (exchange->offer.sandbox)
		take_offer(exchange);
	else
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
}

void invocation_ask_offer(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	const char *name = exchange_setting(exchange, "X-Cordon-Sandbox");
	const char *container = exchange_setting(exchange, "X-Tool-Docker");

	invocation->runtime = exchange_setting(exchange, "X-Tool-Runtime");
	if (!invocation->runtime && container &&
	    !(invocation->runtime =
		      arena_printf(&invocation->arena, "docker-container:%s", container))) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	} else if (name && !text_is_name(name)) {
		reply_failure(exchange, ERR_INVALID,
			      "X-Cordon-Sandbox: \"%.100s\" is not " NAME_RULE, name);
	} else if (exchange->offer.sandbox && exchange->vouched_generation == settings.generation &&
		   now_ms() < exchange->vouched_ms + OFFER_KEEPS_MS) {
		take_offer(exchange);
	} else {
		snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", name ?: "");
		invocation->stage = STAGE_ASKING;
		router_ask(exchange,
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
	if (invocation->notice)
		answer_add_notice(answer, invocation->notice);
	invocation->handler->on_answer(exchange, answer);
}

static void on_started(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	AUTO_JSON json_t *empty = json_pack("{ss}", "plain_text_response", "");

	if (invocation->notice)
		answer_add_notice(empty, invocation->notice);
	invocation->notice = NULL;

	const char *text = json_string_value(answer_text(empty)) ?: "";

	invocation->handler->on_output(exchange,
				       (struct slice){ (const uint8_t *)text, strlen(text) });
}

/* Only the result says where the middle was left out, so what may lie near or past that waits. */
static void stream_output(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	struct order *order = &invocation->order;
	struct slice text = buffer_slice(&invocation->output);
	uint64_t half = order->job.max_output / 2, before_gap = half - MIN(half, UTF8_CHAR_MAX);

	text.size = MIN(text.size, before_gap - order->streamed);
	text.size -= utf8_unfinished(text.bytes, text.size);
	order->streamed += text.size;
	invocation->handler->on_output(exchange, text);
	buffer_consume(&invocation->output, text.size);
}

static void on_output(struct exchange *exchange, struct slice bytes)
{
	struct invocation *invocation = exchange->state;
	struct buffer *output = &invocation->output;
	struct error err;

	if (invocation->order.keeps_nothing)
		return;
	if (buffer_size(output) + bytes.size > TOOL_FILE_MAX) {
		reply_failure(exchange, ERR_TOO_LARGE, "the sandbox sent more than a tool may");
	} else if (tool_is_built_in(invocation->order.job.tool) &&
		   exchange_charge(exchange, bytes.size, &err) < 0) {
		reply_error(exchange, &err);
	} else if (buffer_append(output, bytes.bytes, bytes.size) < 0) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	} else if (invocation->order.job.streamed) {
		stream_output(exchange);
	} else {
		exchange_return_credit(exchange);
	}
}

static void on_open_message(void *exchange, const struct msg *msg)
{
	if (msg->type == MSG_DONE)
		invocation_start_job(exchange);
	else
		router_pass_error(exchange, msg);
}

/*
 * Trying first costs a live sandbox nothing. The broker has run nothing when it says either of
 * these.
 */
static void on_refused(struct exchange *exchange, const struct msg *msg)
{
	struct invocation *invocation = exchange->state;
	bool is_not_ready = msg->error.code == ERR_NOT_FOUND || msg->error.code == ERR_CONFLICT;

	if (!is_not_ready)
		router_pass_error(exchange, msg);
	else if (invocation->order.job.tool == TOOL_RUN_CODE ||
		 ++invocation->attempts == ATTEMPTS_MAX)
		reply_failure(exchange, ERR_UNAVAILABLE,
			      "the sandbox ended as soon as it was made");
	else
		router_ask(exchange,
			   (struct msg){ .type = MSG_OPEN, .runtime = invocation->runtime },
			   on_open_message);
}

static void on_job_message(void *owner, const struct msg *msg)
{
	struct exchange *exchange = owner;
	struct invocation *invocation = exchange->state;

	if (msg->type == MSG_NOTICE) {
		invocation->notice = notice_text(msg, &invocation->arena);
	} else if (msg->type == MSG_STARTED && invocation->order.job.is_background) {
		process_started(exchange, msg);
	} else if (msg->type == MSG_STARTED) {
		on_started(exchange);
	} else if (msg->type == MSG_DATA) {
		on_output(exchange, msg->data.bytes);
	} else if (msg->type == MSG_ERROR) {
		on_refused(exchange, msg);
	} else if (msg->type == MSG_RESULT && tool_is_for_docker(invocation->order.job.tool) &&
		   msg->result.status == JOB_EXITED && !msg->result.exit_code) {
		deploy_finish(exchange);
	} else if (msg->type == MSG_RESULT) {
		/* The broker ends a one-shot sandbox with its job. */
		invocation->provision.owns_sandbox = false;
		invocation_answer(exchange, answer_of(&invocation->order, invocation->parameters,
						      &msg->result, &invocation->output));
	}
}

void invocation_start_job(struct exchange *exchange)
{
	const struct order *order = &((struct invocation *)exchange->state)->order;

	if (router_ask(exchange, (struct msg){ .type = MSG_EXEC, .job = order->job },
		       on_job_message) == 0 &&
	    order->job.has_input)
		call_feed(&exchange->call, order->input, true);
}

static void start_in_fresh_sandbox(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	const char *language = invocation->order.job.argv.items[0];
	struct error err;

	if (!strings_contain(invocation->offer.languages, language)) {
		error_set(&err, ERR_INVALID, "unknown language \"%.64s\"; use one of", language);
		for (size_t i = 0; i < invocation->offer.languages.count; i++)
			error_append(&err, "%s %s", i ? "," : ":",
				     invocation->offer.languages.items[i]);
		invocation_answer(exchange, answer_error(err.message));
		return;
	}
	invocation->provision.fields.request = (struct sandbox_request){
		.profile = invocation->offer.profile, .language = language, .one_shot = true
	};
	provision_start(exchange, invocation_start_job);
}

void invocation_run(struct exchange *exchange, enum tool tool, const json_t *parameters)
{
	struct invocation *invocation = exchange->state;
	struct order *order = &invocation->order;
	struct error err;

	invocation->stage = STAGE_READING;
	invocation->parameters = parameters;
	order->job.tool = tool;
	/* A fresh sandbox does not have the directories of the caller's own. */
	order->job.cwd = tool == TOOL_RUN_CODE ? NULL : exchange_setting(exchange, "X-Tool-Cwd");
	if (order_read(order, &invocation->offer, parameters, &invocation->arena, &err) < 0) {
		if (err.code == ERR_CONFLICT)
			invocation_answer(exchange, answer_error(err.message));
		else
			reply_error(exchange, &err);
		return;
	}
	invocation->stage = STAGE_RUNNING;
	if (tool == TOOL_GET_DATETIME)
		invocation_answer(exchange, answer_datetime());
	else if (tool == TOOL_RUN_CODE)
		start_in_fresh_sandbox(exchange);
	else if (tool == TOOL_READ_PROCESS || tool == TOOL_STOP_PROCESS)
		process_read_or_stop(exchange);
	else if (tool_is_for_docker(tool))
		deploy_begin(exchange);
	else
		invocation_start_job(exchange);
}
