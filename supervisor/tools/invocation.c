#include "supervisor/tools/invocation.h"

#include "common/base/text.h"
#include "supervisor/api/router.h"
#include "supervisor/http/reply.h"
#include "supervisor/tools/answer.h"

/* A sandbox may have to be seen off, then made, and may die again before it is used. */
#define ATTEMPTS_MAX 4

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
	buffer_done(&invocation->output);
	buffer_done(&invocation->order.edits);
	arena_done(&invocation->arena);
	json_decref(invocation->body);
	free(invocation);
}

static const char *keep_text(struct invocation *invocation, const char *text)
{
	return arena_text(&invocation->arena, text, strlen(text)) ?: "";
}

static void on_offer_message(void *owner, const struct msg *msg)
{
	struct exchange *exchange = owner;
	struct invocation *invocation = exchange->state;
	struct offer *offer = &invocation->offer;

	if (msg->type != MSG_OFFER) {
		router_pass_error(exchange, msg);
		return;
	}
	snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", msg->offer.sandbox);
	*offer = msg->offer;
	invocation->stage = STAGE_OFFERED;
	invocation->handler->on_offer(exchange);
	/* They were the message's. */
	offer->sandbox = offer->profile = NULL;
	offer->languages = (struct strings){ 0 };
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
	} else {
		snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", name ?: "");
		invocation->stage = STAGE_ASKING;
		router_ask(exchange,
			   (struct msg){ .type = MSG_TOOLS, .runtime = invocation->runtime },
			   on_offer_message);
	}
}

static void give_answer(struct exchange *exchange, json_t *answer)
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
		struct slice whole = buffer_slice(output);

		whole.size -= utf8_unfinished(whole.bytes, whole.size);
		invocation->handler->on_output(exchange, whole);
		buffer_consume(output, whole.size);
	} else {
		exchange_return_credit(exchange);
	}
}

static void start_job(struct exchange *exchange);

static void on_open_message(void *exchange, const struct msg *msg)
{
	if (msg->type == MSG_DONE)
		start_job(exchange);
	else
		router_pass_error(exchange, msg);
}

/* Trying first costs a live sandbox nothing. The broker has run nothing when it says either of
 * these. */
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
		invocation->notice = keep_text(invocation, msg->text);
	} else if (msg->type == MSG_STARTED) {
		on_started(exchange);
	} else if (msg->type == MSG_DATA) {
		on_output(exchange, msg->data.bytes);
	} else if (msg->type == MSG_ERROR) {
		on_refused(exchange, msg);
	} else if (msg->type == MSG_RESULT) {
		/* The broker ends a one-shot sandbox with its job. */
		invocation->provision.owns_sandbox = false;
		give_answer(exchange, answer_of(&invocation->order, invocation->parameters,
						&msg->result, &invocation->output));
	}
}

static void start_job(struct exchange *exchange)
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
		give_answer(exchange, answer_error(err.message));
		return;
	}
	invocation->provision.fields.request = (struct sandbox_request){
		.profile = invocation->offer.profile, .language = language, .one_shot = true
	};
	provision_start(exchange, start_job);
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
			give_answer(exchange, answer_error(err.message));
		else
			reply_error(exchange, &err);
		return;
	}
	invocation->stage = STAGE_RUNNING;
	if (tool == TOOL_GET_DATETIME)
		give_answer(exchange, answer_datetime());
	else if (tool == TOOL_RUN_CODE)
		start_in_fresh_sandbox(exchange);
	else
		start_job(exchange);
}
