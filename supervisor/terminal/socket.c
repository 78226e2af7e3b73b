/* A shell's WebSocket. The key comes in its first message, and nothing is done before that. */
#include <gnutls/crypto.h>

#include "common/base/base64.h"
#include "supervisor/authenticate.h"
#include "supervisor/http/body.h"
#include "supervisor/http/upgrade.h"
#include "supervisor/terminal/state.h"

#define GUID "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define SHA1_SIZE 20
#define KEY_WAIT_MS (10 * SECOND_MS)
/* Of what a stranger may have us hold. */
#define UNKNOWN_MAX (64 * KIB)
#define REASON_MAX 120

enum close_code {
	CLOSE_NORMAL = 1000,
	CLOSE_REFUSED = 1008,
	CLOSE_BAD_KEY = 4001,
	CLOSE_NOT_FOUND = 4004
};

static void send_frame(struct exchange *exchange, enum websocket_opcode opcode,
		       struct slice payload)
{
	if (exchange->stream == STREAM_OPEN &&
	    websocket_write(&exchange->unsent, opcode, payload) < 0)
		exchange_stream_end(exchange, false);
	exchange_wake(exchange);
}

static void close_with(struct exchange *exchange, enum close_code code, const char *reason)
{
	uint8_t payload[2 + REASON_MAX] = { (uint8_t)(code >> 8), (uint8_t)code };
	size_t size = utf8_fitting(slice_of_text(reason), REASON_MAX);

	memcpy(payload + 2, reason, size);
	send_frame(exchange, WEBSOCKET_CLOSE, (struct slice){ payload, 2 + size });
	exchange_stream_end(exchange, true);
}

static void refuse(struct exchange *exchange, const struct error *err)
{
	close_with(exchange,
		   err->code == ERR_UNAUTHENTICATED ? CLOSE_BAD_KEY
		   : err->code == ERR_NOT_FOUND     ? CLOSE_NOT_FOUND
						    : CLOSE_REFUSED,
		   err->message);
}

/* It starts with what is kept of the output, so that a page that is loaded again shows it. */
static void attach(struct exchange *exchange)
{
	struct background *job = terminal_find_job(exchange, true);
	exchange_action *on_close = exchange->on_close;
	struct error err;

	if (job && exchange_charge(exchange, 2 * WEBSOCKET_MESSAGE_MAX, &err) < 0)
		reply_error(exchange, &err);
	else if (job)
		background_hold(job, exchange, job->backlog.start, NULL);
	exchange->on_close = on_close;
	exchange_wake(exchange);
}

static void take_text(struct exchange *exchange, struct slice text)
{
	struct terminal *it = exchange->state;
	struct error err;
	AUTO_JSON json_t *message =
		text.size > SMALL_JSON_MAX
			? NULL
			: json_loadb((const char *)text.bytes, text.size, 0, NULL);
	const char *type = json_text_or(message, "type", "");
	json_int_t rows = json_integer_value(json_object_get(message, "rows")),
		   columns = json_integer_value(json_object_get(message, "cols"));

	if (!it->has_sent_key) {
		it->has_sent_key = true;
		authenticate_as(exchange, json_text_or(message, "token", ""), (struct auth){ 0 },
				attach);
	} else if (streq(type, "resize") && MIN(rows, columns) > 0 &&
		   MAX(rows, columns) <= UINT16_MAX) {
		call_send(
			&exchange->watched->call,
			(struct msg){ MSG_RESIZE, .size = { (uint64_t)rows, (uint64_t)columns } });
	} else if (json_check_shape(text, &err) < 0 || !message) {
		reply_failure(exchange, ERR_INVALID, "a text frame must be a small JSON object");
	}
}

static void read_messages(struct exchange *exchange)
{
	struct terminal *it = exchange->state;
	struct slice payload;
	struct error err;
	int opcode = 0;

	while (exchange->stream == STREAM_OPEN && (exchange->watched || !it->has_sent_key) &&
	       (opcode = websocket_take(&it->socket, &payload, &err)) > 0) {
		if (opcode == WEBSOCKET_CLOSE)
			close_with(exchange, CLOSE_NORMAL, "");
		else if (opcode == WEBSOCKET_PING && buffer_size(&exchange->unsent) < 2 * DATA_MAX)
			send_frame(exchange, WEBSOCKET_PONG, payload);
		else if (opcode == WEBSOCKET_TEXT ||
			 (opcode == WEBSOCKET_BINARY && !it->has_sent_key))
			take_text(exchange, payload);
		else if (opcode == WEBSOCKET_BINARY && !exchange->watched->ended_ms &&
			 background_send(exchange->watched, payload, false, &err) < 0)
			reply_error(exchange, &err);
	}
	if (opcode < 0)
		reply_error(exchange, &err);
}

static void send_output(struct exchange *exchange, const struct background *job)
{
	bool is_stderr;

	exchange->read_to = MAX(exchange->read_to, job->backlog.start);
	while (exchange->read_to < job->backlog.end && buffer_size(&exchange->unsent) < DATA_MAX &&
	       exchange->stream == STREAM_OPEN) {
		struct slice piece = backlog_at(&job->backlog, exchange->read_to, &is_stderr);

		exchange->read_to += piece.size;
		send_frame(exchange, WEBSOCKET_BINARY, piece);
	}
	background_note_read(exchange);
	if (job->ended_ms && exchange->read_to == job->backlog.end)
		close_with(exchange, CLOSE_NORMAL, "");
}

static void on_turn(struct exchange *exchange, struct slice bytes)
{
	struct terminal *it = exchange->state;
	size_t held =
		buffer_size(&it->socket.unread) + buffer_size(&it->socket.message) + bytes.size;

	if (exchange->stream != STREAM_OPEN)
		return;
	if (held > (exchange->holds_job ? 2 * WEBSOCKET_MESSAGE_MAX : UNKNOWN_MAX) ||
	    buffer_append(&it->socket.unread, bytes.bytes, bytes.size) < 0)
		reply_failure(exchange, ERR_TOO_LARGE, "too much was sent at once");
	else if (exchange->holds_job && !exchange->watched)
		close_with(exchange, CLOSE_NOT_FOUND, "the terminal has ended");
	else if (!it->has_sent_key && now_ms() >= it->until_ms)
		close_with(exchange, CLOSE_BAD_KEY, "no key came in time");
	else if (!exchange->watched || request_is_still_authorized(exchange))
		read_messages(exchange);
	if (!it->has_sent_key)
		timer_set(exchange->pause, it->until_ms - MIN(it->until_ms, now_ms()));
	if (exchange->watched && !exchange->call.slot)
		send_output(exchange, exchange->watched);
}

static void on_close(struct exchange *exchange)
{
	background_let_go(exchange);
	websocket_done(&((struct terminal *)exchange->state)->socket);
}

void terminal_upgrade(struct exchange *exchange)
{
	const char *challenge =
		FORMAT("%.64s" GUID, exchange_header(exchange, "Sec-WebSocket-Key"));
	uint8_t hash[SHA1_SIZE];

	if (gnutls_hash_fast(GNUTLS_DIG_SHA1, challenge, strlen(challenge), hash) < 0 ||
	    buffer_printf(&exchange->unsent,
			  "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "
			  "websocket\r\nSec-WebSocket-Accept: ") < 0 ||
	    base64_encode((struct slice){ hash, sizeof(hash) }, &exchange->unsent) < 0 ||
	    buffer_printf(&exchange->unsent, "\r\n\r\n") < 0) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
		return;
	}
	((struct terminal *)exchange->state)->until_ms = now_ms() + KEY_WAIT_MS;
	exchange->stream = STREAM_OPEN;
	exchange->sends_events = true;
	exchange->refuse = refuse;
	exchange->on_upgraded = on_turn;
	exchange->on_close = on_close;
	exchange->on_wake = upgrade_begin;
	exchange_accept(exchange);
}
