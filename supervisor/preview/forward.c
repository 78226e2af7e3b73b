/* The app is hostile. Its visitor has a token for it, and is trusted no further. */
#include "supervisor/preview/forward.h"

#include <inttypes.h>
#include <strings.h>

#include "supervisor/api/request.h"
#include "supervisor/http/upgrade.h"
#include "supervisor/preview/token.h"

static bool is_named(const char *name, const char *wanted)
{
	return strcasecmp(name, wanted) == 0;
}

static enum MHD_Result add_request_header(void *context, enum MHD_ValueKind kind UNUSED,
					  const char *name, const char *value)
{
	struct exchange *exchange = context;
	AUTO_BUFFER struct buffer cookies = { 0 };
	struct slice passed = slice_of_text(value ?: "");

	if (is_named(name, "Cookie")) {
		token_take_from_cookies(value ?: "", TOKEN_COOKIE, &cookies);
		passed = buffer_slice(&cookies);
	}
	/* A Referer, say, may have the token. */
	if (http_is_hop_header(name) || is_named(name, "Expect") ||
	    is_named(name, "X-Forwarded-Proto") || (is_named(name, "Cookie") && !passed.size) ||
	    memmem(passed.bytes, passed.size, exchange->connection->key,
		   strlen(exchange->connection->key)))
		return MHD_YES;
	return buffer_printf(&exchange->body, "%s: %.*s\r\n", name, (int)passed.size,
			     (const char *)passed.bytes) < 0
		       ? MHD_NO
		       : MHD_YES;
}

static int write_request_head(struct exchange *exchange)
{
	struct preview *preview = exchange->state;
	struct buffer *head = &exchange->body;
	uint64_t size = exchange_declared_size(exchange);
	int failed =
		buffer_printf(head, "%s %s HTTP/1.1\r\nX-Forwarded-Proto: %s\r\n", exchange->method,
			      preview->target, preview->is_secure ? "https" : "http");

	preview->is_chunking = size == UNLIMITED;
	preview->wants_upgrade =
		!size && is_named(exchange_header(exchange, "Upgrade") ?: "", "websocket");
	MHD_get_connection_values(exchange->connection->http, MHD_HEADER_KIND, add_request_header,
				  exchange);
	if (preview->is_chunking)
		failed |= buffer_printf(head, "Transfer-Encoding: chunked\r\n");
	else if (exchange_header(exchange, "Content-Length"))
		failed |= buffer_printf(head, "Content-Length: %" PRIu64 "\r\n", size);
	return failed |
	       buffer_printf(head, "Connection: %s\r\n\r\n",
			     preview->wants_upgrade ? "Upgrade\r\nUpgrade: websocket" : "close");
}

static bool has_sent_all(struct exchange *exchange)
{
	return !exchange->call.input.size || !exchange->call.slot;
}

static void send_to_app(struct exchange *exchange, struct slice bytes, bool is_chunk)
{
	buffer_truncate(&exchange->body, 0);
	if (http_append(&exchange->body, bytes, is_chunk) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	else
		call_feed(&exchange->call, buffer_slice(&exchange->body), false);
}

static size_t on_body(struct exchange *exchange, struct slice bytes)
{
	send_to_app(exchange, bytes, ((struct preview *)exchange->state)->is_chunking);
	return bytes.size;
}

/* The last would reach the cookies of every preview, and the others would open this one to them. */
static bool is_withheld(const char *name)
{
	return http_is_hop_header(name) || is_named(name, "Cross-Origin-Resource-Policy") ||
	       is_named(name, "Origin-Agent-Cluster") || is_named(name, "Clear-Site-Data");
}

static void add_response_header(struct exchange *exchange, const char *name, const char *value)
{
	if (((struct preview *)exchange->state)->is_upgraded)
		buffer_printf(&exchange->unsent, "%s: %s\r\n", name, value);
	else
		exchange_add_header(exchange, name, value);
}

static void pass_response_headers(struct exchange *exchange, const struct http_reader *response)
{
	const struct preview *preview = exchange->state;

	for (const struct http_header *each = response->headers;
	     each < response->headers + response->count; each++) {
		AUTO_BUFFER struct buffer cookie = { 0 };

		if (is_named(each->name, "Set-Cookie"))
			token_confine_cookie(each->value, &cookie);
		else if (!is_withheld(each->name))
			add_response_header(exchange, each->name, each->value);
		if (buffer_size(&cookie) && buffer_append(&cookie, "", 1) == 0)
			add_response_header(exchange, each->name,
					    (const char *)buffer_bytes(&cookie));
	}
	for (size_t i = 0; i < preview->new_cookies.count; i++)
		add_response_header(exchange, "Set-Cookie", preview->new_cookies.items[i]);
	/* No other page can load it as a script or an image, or join it by document.domain. */
	add_response_header(exchange, "Cross-Origin-Resource-Policy", "same-origin");
	add_response_header(exchange, "Origin-Agent-Cluster", "?1");
}

static int on_response(void *owner, struct http_reader *response, struct error *err)
{
	struct exchange *exchange = owner;
	struct preview *preview = exchange->state;
	unsigned status = response->parser.status_code;

	if (status < MHD_HTTP_OK && status != MHD_HTTP_SWITCHING_PROTOCOLS)
		return 0;
	if ((preview->is_upgraded = status < MHD_HTTP_OK && preview->wants_upgrade)) {
		exchange->stream = STREAM_OPEN;
		exchange->on_wake = upgrade_begin;
		buffer_printf(&exchange->unsent, "HTTP/1.1 101 Switching Protocols\r\nConnection: "
						 "Upgrade\r\nUpgrade: websocket\r\n");
	} else if (status < MHD_HTTP_OK) {
		return error_set(err, ERR_INVALID, "it switched protocols unasked");
	} else {
		exchange_stream_open_as(exchange, status,
					response->is_chunked ? UNLIMITED : response->length);
	}
	/* Or libmicrohttpd would send the last chunk of a body that there must not be. */
	if (exchange->response && (response->answers_head || status == MHD_HTTP_NOT_MODIFIED) &&
	    (response->is_chunked || response->length == UNLIMITED))
		MHD_set_response_options(exchange->response, MHD_RF_HTTP_VERSION_1_0_ONLY,
					 MHD_RO_END);
	if (preview->is_upgraded ||
	    after_prefix(http_reader_find(response, "Content-Type") ?: "", "text/event-stream"))
		turn_end(exchange);
	pass_response_headers(exchange, response);
	if (preview->is_upgraded)
		exchange_stream_write(exchange, "\r\n", 2);
	return 0;
}

static int on_response_body(void *exchange, struct slice bytes, struct error *err UNUSED)
{
	exchange_stream_write(exchange, bytes.bytes, bytes.size);
	return 0;
}

static void read_response(struct exchange *exchange, struct slice bytes)
{
	struct preview *preview = exchange->state;
	struct http_reader *response = &preview->response;
	struct error err;

	while (bytes.size && !preview->is_upgraded && !response->has_ended) {
		if (http_reader_feed(response, &bytes, &err) < 0) {
			reply_failure(exchange, ERR_UNAVAILABLE,
				      "the answer from the sandbox's port %" PRIu64
				      " was refused: %s",
				      preview->host.port, err.message);
			return;
		}
		if (response->has_ended && exchange->stream == STREAM_NONE)
			http_reader_next(response);
	}
	if (preview->is_upgraded)
		exchange_stream_write(exchange, bytes.bytes, bytes.size);
	else if (response->has_ended)
		exchange_stream_end(exchange, true);
	/* Otherwise it is returned as the visitor reads. */
	if (!buffer_size(&exchange->unsent))
		exchange_return_credit(exchange);
}

static void end_response(struct exchange *exchange, bool is_clean, const char *why)
{
	struct preview *preview = exchange->state;

	if (exchange->phase != PHASE_REPLY) {
		preview->has_ended_cleanly |= is_clean;
		preview->why_ended = arena_printf(&exchange->arena, "%s", why) ?: "";
		exchange_wake(exchange);
		return;
	}
	if (exchange->stream == STREAM_NONE)
		reply_failure(exchange, ERR_UNAVAILABLE, "%s",
			      *why ? why : "the app hung up with no answer");
	exchange_stream_end(exchange,
			    preview->is_upgraded ||
				    (is_clean && http_reader_ends_with_stream(&preview->response)));
}

/* libmicrohttpd sends nothing until it has read the body, which the app may still be reading. */
static void hold_response(struct exchange *exchange, struct slice bytes)
{
	struct error err;

	if (exchange_charge(exchange, bytes.size, &err) < 0)
		reply_error(exchange, &err);
	else if (http_append(exchange->outputs, bytes, false) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	else
		exchange_return_credit(exchange);
}

static void on_body_end(struct exchange *exchange)
{
	const struct preview *preview = exchange->state;

	if (preview->is_chunking)
		send_to_app(exchange, slice_of_text(HTTP_LAST_CHUNK), false);
	if (buffer_size(exchange->outputs))
		read_response(exchange, buffer_slice(exchange->outputs));
	buffer_done(exchange->outputs);
	if (preview->why_ended)
		end_response(exchange, preview->has_ended_cleanly, preview->why_ended);
}

/* See loopback_forward() for the job. */
static void on_message(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_DATA && msg->data.stream == STREAM_STDOUT)
		(exchange->phase == PHASE_REPLY ? read_response : hold_response)(exchange,
										 msg->data.bytes);
	else if (msg->type == MSG_DATA)
		end_response(exchange, true, "");
	else if (msg->type == MSG_RESULT)
		end_response(exchange, false, msg->result.message);
	else if (msg->type == MSG_ERROR)
		request_pass_error(exchange, msg);
	else if (msg->type == MSG_CREDIT)
		exchange_wake(exchange);
	upgrade_advance(exchange);
}

void forward_begin(struct exchange *exchange)
{
	static const struct http_handler handler = { on_response, on_response_body };
	static const char *argv[] = { "(preview)" };
	struct preview *preview = exchange->state;
	const struct job_request job = { .argv = { argv, COUNT(argv) },
					 .streamed = true,
					 .has_input = true,
					 .port = preview->host.port };

	if (write_request_head(exchange) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	if (exchange->status || !request_charge_stream(exchange))
		return;
	http_reader_init(&preview->response, HTTP_RESPONSE, &handler, exchange);
	preview->response.answers_head = streq(exchange->method, "HEAD");
	exchange->may_proceed = has_sent_all;
	exchange->on_body = on_body;
	exchange->on_body_end = on_body_end;
	request_exec(exchange, &job, buffer_slice(&exchange->body), true, on_message);
	exchange_accept(exchange);
}
