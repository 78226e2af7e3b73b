/*
 * mcp: carries each line of standard input to a server's /mcp, and each response back. The protocol
 * is the supervisor's. This reads only what HTTP needs: the headers, and which call to hang up on.
 */
#include <poll.h>
#include <semaphore.h>
#include <sys/stat.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/deploy.h"
#include "cli/server.h"
#include "cli/session.h"
#include "common/base/base64.h"
#include "common/base/text.h"
#include "common/wire/mcp.h"

#define LINE_MAX_BYTES (48 * MIB)
#define CALLS_MAX 32
#define HEADERS_MAX 6

/* How long a call may go on once its client has closed our input. */
#define GRACE_MS 500

struct message {
	struct buffer text;
	json_t *id; /* NULL if it has none */
	const char *headers[HEADERS_MAX];
	struct arena arena;
	atomic_bool is_cancelled, is_busy;
};

/* Each tool call in progress has a thread, which frees all but the id that a cancel looks for. */
static struct message calls[CALLS_MAX];
static sem_t idle_calls;

/* The input had ended before we read it, so its writer is a script that waits for the answers. */
static bool is_piped_in;
static bool is_leaving;

static void message_done(struct message *message)
{
	buffer_done(&message->text);
	arena_done(&message->arena);
}

/* Takes `response`. A client that has stopped reading will close our input too. */
static void respond(json_t *response)
{
	/* An error that answers no request has no id, since MCP forbids a null one. */
	if (json_is_null(json_object_get(response, "id")))
		json_object_del(response, "id");
	flockfile(stdout);
	json_dumpf(response, stdout, JSON_COMPACT);
	putchar('\n');
	fflush(stdout);
	funlockfile(stdout);
	json_decref(response);
}

static void respond_with_error(json_t *id, enum rpc_code code, const char *text)
{
	respond(json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
			  "message", json_string(text) ?: json_string("the server failed")));
}

static void forward(struct message *message)
{
	AUTO_JSON json_t *response = NULL;
	const struct request request = { .method = "POST",
					 .path = "/mcp",
					 .json_text = buffer_slice(&message->text),
					 .headers = message->headers,
					 .answer = &response,
					 .takes_any_status = true,
					 .is_cancelled = &message->is_cancelled };
	struct error err;
	int result = client_send(&request, &err);

	if (result == 0 && response && !json_object_get(response, "jsonrpc"))
		result = error_set(&err, ERR_UNAVAILABLE, "%s",
				   json_text_or(json_object_get(response, "error"), "message",
						"the reply is not MCP"));
	/* A server that refuses the key has not read the id. */
	if (message->id)
		json_object_set(response, "id", message->id);
	if (!message->is_cancelled && result == 0 && response)
		respond(json_incref(response));
	else if (!message->is_cancelled && result < 0 && message->id)
		respond_with_error(message->id, RPC_INTERNAL_ERROR, err.message);
}

static const char *make_header(struct arena *arena, const char *name, const char *value)
{
	AUTO_BUFFER struct buffer encoded = { 0 };

	if (text_is_made_of(value, CHARS_ALNUM "/._-"))
		return arena_printf(arena, "%s: %s", name, value);
	base64_encode(slice_of_text(value), &encoded);
	return arena_printf(arena, "%s: =?base64?%.*s?=", name, (int)buffer_size(&encoded),
			    buffer_bytes(&encoded));
}

static void add_headers(struct message *message, const json_t *body, const char *sandbox)
{
	const json_t *params = json_object_get(body, "params");
	const char *version =
		json_text_or(json_object_get(params, "_meta"), MCP_META_VERSION, NULL);
	const char **header = message->headers;

	*header++ = "Accept: application/json";
	if (sandbox)
		*header++ = make_header(&message->arena, "X-Cordon-Sandbox", sandbox);
	if (!version)
		return;
	*header++ = make_header(&message->arena, "MCP-Protocol-Version", version);
	*header++ = make_header(&message->arena, "Mcp-Method", json_text_or(body, "method", ""));
	*header = make_header(&message->arena, "Mcp-Name", json_text_or(params, "name", ""));
}

static void *run_call(void *context)
{
	struct message *call = context;

	forward(call);
	message_done(call);
	call->is_busy = false;
	sem_post(&idle_calls);
	return NULL;
}

static bool input_has_ended(void)
{
	struct pollfd input = { STDIN_FILENO, POLLRDHUP };
	struct stat status;

	return poll(&input, 1, 0) > 0 ||
	       (fstat(STDIN_FILENO, &status) == 0 && S_ISREG(status.st_mode));
}

/* A client ends us by closing our input, and then has no more use for its calls. */
static bool client_has_left(void)
{
	return poll(&(struct pollfd){ STDOUT_FILENO }, 1, 0) > 0 ||
	       (!is_piped_in && input_has_ended());
}

/* Takes a thread that has no call. */
static void await_idle_call(void)
{
	for (;;) {
		uint64_t end_ms = now_ms() + GRACE_MS;
		const struct timespec end = { (time_t)(end_ms / SECOND_MS),
					      (long)(end_ms % SECOND_MS * 1000000) };

		if (sem_clockwait(&idle_calls, CLOCK_MONOTONIC, &end) == 0)
			return;
		is_leaving = is_leaving || client_has_left();
		for (size_t i = 0; is_leaving && i < COUNT(calls); i++)
			calls[i].is_cancelled = true;
	}
}

/* While every thread is busy, the client's further lines wait in the pipe. */
static void start_call(const struct message *message)
{
	struct message *call = calls;
	struct error ignored;

	await_idle_call();
	while (call->is_busy)
		call++;
	json_decref(call->id);
	*call = *message;
	call->is_cancelled = is_leaving;
	call->is_busy = true;
	if (thread_start(NULL, run_call, call, &ignored) < 0)
		run_call(call);
}

static void cancel_call(const json_t *id)
{
	for (size_t i = 0; i < COUNT(calls); i++)
		if (json_equal(calls[i].id, id))
			calls[i].is_cancelled = true;
}

/* Takes the line. */
static void receive(struct buffer line, const char *sandbox)
{
	AUTO_JSON json_t *body = json_loadb((const char *)buffer_bytes(&line), buffer_size(&line),
					    JSON_ALLOW_NUL, NULL);
	const char *method = json_text_or(body, "method", "");
	json_t *id = json_object_get(body, "id");
	struct message message = { line, json_is_string(id) || json_is_integer(id) ? id : NULL };

	add_headers(&message, body, sandbox);
	if (streq(method, "tools/call") && message.id) {
		message.id = json_deep_copy(id);
		start_call(&message);
		return;
	}
	if (streq(method, "notifications/cancelled"))
		cancel_call(json_object_get(json_object_get(body, "params"), "requestId"));
	else
		forward(&message);
	message_done(&message);
}

/*
 * Returns false at the end of the input. A line that is too long is answered, and comes
 * back empty.
 */
static bool read_line(struct buffer *line)
{
	bool fits = true, is_blank = true;
	int byte;

	while ((byte = getchar_unlocked()) != EOF && byte != '\n') {
		is_blank &= byte == ' ' || byte == '\r' || byte == '\t';
		fits = fits && buffer_size(line) < LINE_MAX_BYTES &&
		       buffer_append(line, &(uint8_t){ (uint8_t)byte }, 1) == 0;
	}
	if (!fits)
		respond_with_error(NULL, RPC_INVALID_REQUEST,
				   "the message is over the limit of 48 MiB");
	if (!fits || is_blank)
		buffer_done(line);
	return byte != EOF || buffer_size(line);
}

static int relay(const char *sandbox, struct error *err)
{
	/* Any answer will do: if an engine is away, a tool's answer says so, and it may come back.
	 */
	const struct request health = { "GET", .path = "/health", .takes_any_status = true };

	if (client_send(&health, err) < 0)
		return -1;
	sem_init(&idle_calls, 0, CALLS_MAX);
	for (struct buffer line = { 0 }; !is_leaving && read_line(&line);
	     line = (struct buffer){ 0 }) {
		is_piped_in = input_has_ended();
		if (buffer_size(&line))
			receive(line, sandbox);
	}
	for (size_t i = 0; i < CALLS_MAX; i++)
		await_idle_call();
	return 0;
}

int command_mcp(struct options *options, struct error *err)
{
	const char *own_flag = options->policy_flag;
	bool is_remote = env_text("CORDON_URL");
	struct session_kind session = { "cordon-deploy", CMD_MCP };

	if (check_name("--sandbox", options->name, err) < 0)
		return -1;
	if (is_remote && (own_flag || options->policy))
		fatal("--%s: the tools would run on a server, whose own policy decides that; unset "
		      "CORDON_URL to run them here",
		      own_flag ?: "policy");
	if (options->policy && own_flag)
		fatal("--%s: with --policy, only the file decides that", own_flag);
	if (options->deploy && deploy_configure(options, &session.ends_with_owners, err) < 0)
		return -1;
	if (options->deploy && options->name)
		session_join(options, session);
	else if (!is_remote && server_start_private(options, CMD_MCP, STDERR_FILENO, err) < 0)
		return -1;
	return relay(options->name, err);
}
