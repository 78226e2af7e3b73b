/* /tools, as llama-server has it. docs/differences.md lists where this departs from that. */
#include "supervisor/api/handlers.h"
#include "supervisor/client/settings.h"
#include "supervisor/http/body.h"
#include "supervisor/tools/answer.h"
#include "supervisor/tools/run.h"

#define JSON_TYPE "application/json; charset=utf-8"
#define CHUNK_MAX 4096

static bool wants_stream(const struct exchange *exchange)
{
	return json_is_true(json_object_get(exchange->parsed, "stream"));
}

static void end_stream(struct exchange *exchange, json_t *error)
{
	reply_last_event(exchange, NULL, json_pack("{sb so*}", "done", true, "error", error));
}

/* The contract has three shapes of error, by how far the request had got. */
static void refuse_wrapped(struct exchange *exchange, unsigned status, const char *type,
			   const char *message)
{
	reply_json_as(exchange, status, JSON_TYPE,
		      json_pack("{s{so ss si}}", "error", "message", json_lossy_text(message),
				"type", type, "code", status));
}

static void refuse_flat(struct exchange *exchange, unsigned status, const char *message)
{
	const char *type = status == 403   ? "permission_error"
			   : status >= 500 ? "server_error"
					   : "invalid_request_error";

	reply_json_as(exchange, status, JSON_TYPE,
		      json_pack("{si so ss}", "code", status, "message", json_lossy_text(message),
				"type", type));
}

/* Clients of llama-server know a fault in their JSON by how its library's messages start. */
static struct error as_json_fault(struct error err)
{
	struct error fault;

	error_set(&fault, ERR_INVALID, "[json.exception.%s] %s",
		  after_prefix(err.message, "key ")     ? "out_of_range.403"
		  : after_prefix(err.message, "body: ") ? "parse_error.101"
							: "type_error.302",
		  err.message);
	return fault;
}

void llama_refuse(struct exchange *exchange, const struct error *err)
{
	const struct invocation *invocation = exchange->state;
	enum invocation_stage stage = invocation ? invocation->stage : STAGE_NEW;
	bool is_bad_runtime = stage == STAGE_ASKING && err->code == ERR_INVALID;
	bool is_bad_parameter = stage == STAGE_READING && err->code == ERR_INVALID;
	struct error shown = is_bad_parameter ? as_json_fault(*err) : *err;

	if (exchange->sends_events ||
	    (wants_stream(exchange) && (is_bad_runtime || stage >= STAGE_READING)))
		end_stream(exchange, json_lossy_text(shown.message));
	else if (err->code == ERR_UNAUTHENTICATED)
		refuse_wrapped(exchange, 401, "authentication_error", "Invalid API Key");
	else if (err->code == ERR_NOT_FOUND)
		refuse_wrapped(exchange, 404, "not_found_error", err->message);
	else if (err->retry_after_s) /* such as a full host; llama-server has no such case */
		refuse_flat(exchange, error_status(err), err->message);
	else if (err->code == ERR_UNAVAILABLE && stage >= STAGE_OFFERED &&
		 exchange->offer.is_attached)
		reply_json_as(exchange, MHD_HTTP_OK, JSON_TYPE, answer_error(err->message));
	else
		refuse_flat(exchange,
			    is_bad_runtime || err->code == ERR_UNAVAILABLE ? 500
									   : error_status(err),
			    shown.message);
}

/* The web UI takes this message to mean that there are no tools, rather than a fault. */
static bool refuse_if_disabled(struct exchange *exchange, const struct offer *offer)
{
	if (settings.has_tools_route && (!offer || offer->tools))
		return false;
	reply_json_as(exchange, MHD_HTTP_FORBIDDEN, JSON_TYPE,
		      json_pack("{s{ss ss}}", "error", "message", "this feature is disabled",
				"type", "feature_disabled"));
	return true;
}

/* Here "all" means what it means to llama-server, which has neither run_code nor run_cell. */
static bool is_listed(const struct offer *offer, enum tool tool)
{
	return catalog_offers(offer, tool) && ((tool != TOOL_RUN_CODE && tool != TOOL_RUN_CELL) ||
					       (offer->tools & TOOL_BIT(tool)));
}

static json_t *describe(const struct offer *offer, enum tool tool)
{
	/* clang-format off */
	return json_pack("{ss ss ss s{sb} sb s{ss s{ss ss so}}}",
		"display_name", catalog[tool].title,
		"tool", tool_names[tool],
		"type", "server",
		"permissions", "write", catalog[tool].writes,
		"uses_cwd", tool != TOOL_GET_DATETIME,
		"definition", "type", "function", "function",
			"name", tool_names[tool],
			"description", catalog[tool].description,
			"parameters", catalog_schema(offer, tool));
	/* clang-format on */
}

static void on_offer_to_list(struct exchange *exchange)
{
	const struct offer *offer = &exchange->offer;

	if (refuse_if_disabled(exchange, offer))
		return;

	json_t *tools = json_array();

	for (enum tool tool = 0; tool < TOOL_COUNT; tool++)
		if (is_listed(offer, tool))
			json_array_append_new(tools, describe(offer, tool));
	reply_json_as(exchange, MHD_HTTP_OK, JSON_TYPE, tools);
}

static void begin(struct exchange *exchange, const struct invocation_handler *handler)
{
	struct invocation *invocation = request_alloc(exchange, sizeof(*invocation));

	if (!invocation)
		return;
	exchange->state = invocation;
	exchange->on_close = tool_close;
	invocation->handler = handler;
	invocation_ask_offer(exchange);
}

void llama_list(struct exchange *exchange)
{
	static const struct invocation_handler lister = { .on_offer = on_offer_to_list };

	begin(exchange, &lister);
}

static void on_offer_to_call(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	const char *name = json_text_or(exchange->parsed, "tool", "");
	enum tool tool = catalog_find(&exchange->offer, name);

	invocation->spec.job.streamed = wants_stream(exchange);
	invocation->spec.is_raw = streq(exchange_header(exchange, "X-Resp-Type") ?: "", "base64");
	if (refuse_if_disabled(exchange, &exchange->offer))
		return;
	if (!is_listed(&exchange->offer, tool))
		reply_failure(exchange, ERR_NOT_FOUND, "unknown tool \"%.200s\"", name);
	else if (wants_stream(exchange) &&
		 (tool_is_built_in(tool) || tool_is_for_processes(tool) || tool == TOOL_RUN_CELL))
		reply_failure(exchange, ERR_NOT_FOUND, "tool \"%s\" does not support stream = true",
			      name);
	else
		tool_run(exchange, tool, json_object_get(exchange->parsed, "params"));
}

static void on_output(struct exchange *exchange, struct slice text)
{
	reply_open_events(exchange);
	while (text.size) {
		struct slice chunk = { text.bytes, utf8_fitting(text, CHUNK_MAX) };

		reply_bytes_event(exchange, NULL, "chunk", chunk, 0);
		text = slice_after(text, chunk.size);
	}
}

/* The exit code is on the last line, and must come whole in the last chunk. */
static void stream_ending(struct exchange *exchange, struct slice text)
{
	const uint8_t *last = text.size > CHUNK_MAX ? memrchr(text.bytes, '\n', text.size) : NULL;
	size_t before = last ? (size_t)(last - text.bytes) : 0;

	on_output(exchange, (struct slice){ text.bytes, before });
	on_output(exchange, slice_after(text, before));
}

static void on_answer(struct exchange *exchange, json_t *answer)
{
	json_t *error = json_object_get(answer, "error");

	if (!wants_stream(exchange)) {
		reply_json_as(exchange, MHD_HTTP_OK, JSON_TYPE, answer);
		return;
	}
	if (!error)
		stream_ending(exchange, json_bytes(answer_text(answer)));
	end_stream(exchange, json_incref(error));
	json_decref(answer);
}

static int check_body(const json_t *body, struct error *err)
{
	const json_t *tool = json_object_get(body, "tool"),
		     *stream = json_object_get(body, "stream");

	if (!tool)
		return error_set(err, ERR_INVALID, "key 'tool' not found");
	if (!json_is_plain_text(tool))
		return error_set(err, ERR_INVALID, "type of 'tool' must be string");
	if (stream && !json_is_boolean(stream))
		return error_set(err, ERR_INVALID, "type of 'stream' must be boolean");
	return 0;
}

static void on_body_end(struct exchange *exchange)
{
	static const struct invocation_handler caller = { on_offer_to_call, on_output, on_answer };
	struct error *err = &exchange->parse_error;

	if (exchange->parsed && check_body(exchange->parsed, err) == 0) {
		begin(exchange, &caller);
		return;
	}
	if (err->code == ERR_INVALID)
		*err = as_json_fault(*err);
	reply_error(exchange, err);
}

void llama_call(struct exchange *exchange)
{
	if (!refuse_if_disabled(exchange, NULL))
		body_expect(exchange, JSON_BYTES_MAX, on_body_end);
}
