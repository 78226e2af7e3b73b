/* /mcp: the Model Context Protocol over Streamable HTTP. It has tools and nothing else. */
#include <sodium.h>
#include <sys/queue.h>

#include "supervisor/api/handlers.h"
#include "supervisor/http/body.h"
#include "supervisor/mcp/envelope.h"
#include "supervisor/tools/answer.h"
#include "supervisor/tools/run.h"

/* A call that takes longer becomes a stream with comments in it, or a proxy would give up. */
#define KEEP_ALIVE_MS (15 * SECOND_MS)
#define LIST_TTL_MS 60000

struct request {
	struct invocation invocation;
	struct exchange *exchange;
	struct envelope envelope;
	struct event *keep_alive;
	LIST_ENTRY(request) entry;
};

/* For a notification to cancel. */
static LIST_HEAD(, request) calls = LIST_HEAD_INITIALIZER(calls);

/* Takes `value`, which is the "result" or the "error". */
static void respond(struct exchange *exchange, unsigned status, const char *member, json_t *value)
{
	const struct request *request = exchange->state;
	/* Where JSON-RPC has null for an id that could not be read, MCP's schema has none. */
	json_t *response = json_pack("{ss sO* so}", "jsonrpc", "2.0", "id",
				     request ? request->envelope.id : NULL, member, value);

	if (exchange->sends_events)
		reply_last_event(exchange, "message", response);
	else
		reply_json(exchange, status, response);
}

static json_t *server_info(void)
{
	return json_pack("{ss ss ss}", "name", "cordon", "title", "Cordon", "version",
			 CORDON_VERSION);
}

static void succeed(struct exchange *exchange, json_t *result, bool may_be_cached)
{
	const struct request *request = exchange->state;

	if (request->envelope.is_stateless) {
		json_object_set_new(result, "resultType", json_string("complete"));
		json_object_set_new(
			result, "_meta",
			json_pack("{so}", "io.modelcontextprotocol/serverInfo", server_info()));
	}
	if (request->envelope.is_stateless && may_be_cached) {
		json_object_set_new(result, "ttlMs", json_integer(LIST_TTL_MS));
		/* What is offered depends on the key. */
		json_object_set_new(result, "cacheScope", json_string("private"));
	}
	respond(exchange, MHD_HTTP_OK, "result", result);
}

static json_t *content_of(const json_t *answer)
{
	json_t *images = json_object_get(answer, "images"), *image;
	json_t *text = answer_text(answer) ?: images ? json_object_get(answer, "notice") : NULL;
	AUTO_FREE char *whole = text || images ? NULL : json_dumps(answer, JSON_COMPACT);
	json_t *content = text || whole ? json_pack("[{ss so}]", "type", "text", "text",
						    whole ? json_string(whole) : json_incref(text))
					: json_array();
	size_t index;

	json_array_foreach(images, index, image)
		json_array_append_new(content,
				      json_pack("{ss sO sO}", "type", "image", "data",
						json_object_get(image, "image"), "mimeType",
						json_object_get(image, "type")));
	return content;
}

static void on_answer(struct exchange *exchange, json_t *answer)
{
	succeed(exchange,
		json_pack("{so sb}", "content", content_of(answer), "isError",
			  json_object_get(answer, "error") != NULL),
		false);
	json_decref(answer);
}

void mcp_refuse(struct exchange *exchange, const struct error *err)
{
	const struct request *request = exchange->state;
	bool is_wrong_method = !exchange->route && err->code == ERR_INVALID;

	/* Once the tool is known, a model may be able to do something about it. */
	if (request && request->invocation.stage >= STAGE_READING)
		on_answer(exchange, answer_error(err->message));
	else
		respond(exchange, is_wrong_method ? MHD_HTTP_METHOD_NOT_ALLOWED : error_status(err),
			"error",
			rpc_error(err->code == ERR_UNAVAILABLE ? RPC_INTERNAL_ERROR
							       : RPC_INVALID_REQUEST,
				  err->message));
}

static json_t *describe(const struct offer *offer, enum tool tool)
{
	const struct tool_entry *entry = &catalog[tool];
	/* Each Docker tool that writes can pull an image, or start or reach a container. */
	bool runs_programs = tool_is_for_docker(tool) ? entry->writes : !tool_is_built_in(tool);
	/* Each read of a process goes on from the last. */
	bool is_idempotent = entry->writes ? tool == TOOL_WRITE_FILE : tool != TOOL_READ_PROCESS;

	/* clang-format off */
	return json_pack("{ss ss ss so s{ss sb sb sb sb}}",
		"name", tool_names[tool],
		"title", entry->title,
		"description", entry->description,
		"inputSchema", catalog_schema(offer, tool),
		"annotations",
			"title", entry->title,
			"readOnlyHint", !entry->writes,
			"destructiveHint", entry->writes,
			"idempotentHint", is_idempotent,
			"openWorldHint", runs_programs && offer->has_network);
	/* clang-format on */
}

static void list_tools(struct exchange *exchange, const struct offer *offer)
{
	json_t *tools = json_array();

	for (enum tool tool = 0; tool < TOOL_COUNT; tool++)
		if (catalog_offers(offer, tool))
			json_array_append_new(tools, describe(offer, tool));
	succeed(exchange, json_pack("{so}", "tools", tools), true);
}

static void on_offer(struct exchange *exchange)
{
	struct request *request = exchange->state;
	const struct offer *offer = &exchange->offer;
	const char *name = json_text_or(request->envelope.params, "name", "");
	enum tool tool = catalog_find(offer, name);

	request->invocation.spec.takes_images = true;
	if (streq(request->envelope.method, "tools/list"))
		list_tools(exchange, offer);
	else if (tool == TOOL_NONE)
		respond(exchange,
			request->envelope.is_stateless ? MHD_HTTP_BAD_REQUEST : MHD_HTTP_OK,
			"error",
			rpc_error(RPC_INVALID_PARAMS, FORMAT("unknown tool \"%.200s\"", name)));
	else
		tool_run(exchange, tool, json_object_get(request->envelope.params, "arguments"));
}

static void on_keep_alive(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct request *request = context;

	if (request->exchange->status && request->exchange->stream != STREAM_OPEN)
		return;
	reply_open_events(request->exchange);
	exchange_stream_write(request->exchange, ":\n\n", 3);
	timer_set(request->keep_alive, KEEP_ALIVE_MS);
}

static void call_tool(struct request *request)
{
	const char *accepted = exchange_header(request->exchange, "Accept") ?: "";

	if (strstr(accepted, "text/event-stream") &&
	    (request->keep_alive = evtimer_new(loop, on_keep_alive, request)))
		timer_set(request->keep_alive, KEEP_ALIVE_MS);
	invocation_ask_offer(request->exchange);
}

static bool have_same_header(const struct exchange *a, const struct exchange *b, const char *name)
{
	return streq(exchange_header(a, name) ?: "", exchange_header(b, name) ?: "");
}

/* A cancelled call gets no response, so its stream ends empty. */
static void cancel(const struct request *notification)
{
	const json_t *id = json_object_get(notification->envelope.params, "requestId");
	const struct exchange *from = notification->exchange;
	struct request *call;

	LIST_FOREACH(call, &calls, entry)
		if (call->exchange->connection->tenant == from->connection->tenant &&
		    streq(call->exchange->connection->only_sandbox,
			  from->connection->only_sandbox) &&
		    json_equal(call->envelope.id, id) &&
		    have_same_header(call->exchange, from, "Mcp-Session-Id") &&
		    have_same_header(call->exchange, from, "X-Cordon-Sandbox")) {
			call_send(&call->exchange->call,
				  (struct msg){ .type = MSG_CANCEL,
						.key = from->connection->key,
						.cancel_cause = CANCEL_KILL });
			call_abandon(&call->exchange->call);
			reply_open_events(call->exchange);
			exchange_stream_end(call->exchange, true);
		}
}

/* A session holds nothing. Its id only keeps one client's request ids apart from another's. */
static void initialize(struct request *request)
{
	const char *asked = json_text_or(request->envelope.params, "protocolVersion", "");
	uint8_t random[16];
	char session[2 * sizeof(random) + 1];

	randombytes_buf(random, sizeof(random));
	succeed(request->exchange,
		json_pack("{ss s{s{}} so}", "protocolVersion", envelope_agree(asked),
			  "capabilities", "tools", "serverInfo", server_info()),
		false);
	exchange_add_header(request->exchange, "Mcp-Session-Id",
			    sodium_bin2hex(session, sizeof(session), random, sizeof(random)));
}

static void dispatch(struct request *request)
{
	struct exchange *exchange = request->exchange;
	const struct envelope *envelope = &request->envelope;
	const char *method = envelope->method;

	if (!envelope->id) {
		if (streq(method, "notifications/cancelled"))
			cancel(request);
		exchange_reply(exchange, MHD_HTTP_ACCEPTED, NULL, NULL, 0);
	} else if (streq(method, "tools/call")) {
		call_tool(request);
	} else if (streq(method, "tools/list")) {
		invocation_ask_offer(exchange);
	} else if (streq(method, "server/discover")) {
		succeed(exchange,
			json_pack("{so s{s{}}}", "supportedVersions", envelope_versions(),
				  "capabilities", "tools"),
			true);
	} else if (streq(method, "initialize")) {
		initialize(request);
	} else if (streq(method, "ping") && !envelope->is_stateless) {
		succeed(exchange, json_object(), false);
	} else {
		/* To an older client, a 404 would mean that its session had ended. */
		respond(exchange, envelope->is_stateless ? MHD_HTTP_NOT_FOUND : MHD_HTTP_OK,
			"error",
			rpc_error(RPC_NO_SUCH_METHOD, FORMAT("unknown method %.200s", method)));
	}
}

static void on_close(struct exchange *exchange)
{
	struct request *request = exchange->state;

	LIST_REMOVE(request, entry);
	event_release(request->keep_alive);
	tool_close(exchange);
}

static void on_body_end(struct exchange *exchange)
{
	static const struct invocation_handler handler = { on_offer, .on_answer = on_answer };
	struct request *request = exchange->state = request_alloc(exchange, sizeof(*request));
	const struct error *err = &exchange->parse_error;
	json_t *fault;

	if (!request)
		return;
	request->invocation.handler = &handler;
	request->exchange = exchange;
	LIST_INSERT_HEAD(&calls, request, entry);
	exchange->on_close = on_close;
	if (!exchange->parsed)
		respond(exchange, error_status(err), "error",
			rpc_error(strstr(err->message, "not valid JSON") ? RPC_PARSE_ERROR
									 : RPC_INVALID_REQUEST,
				  err->message));
	else if ((fault = envelope_read(&request->envelope, exchange, exchange->parsed)))
		respond(exchange, MHD_HTTP_BAD_REQUEST, "error", fault);
	else
		dispatch(request);
}

void mcp_post(struct exchange *exchange)
{
	body_expect(exchange, JSON_BYTES_MAX, on_body_end);
}
