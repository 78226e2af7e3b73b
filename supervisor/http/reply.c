#include "supervisor/http/reply.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/base/base64.h"

#define EVENT_STREAM "text/event-stream"
#define RAW_EVENT_STREAM "application/vnd.cordon.events"
#define REPLACEMENT "\xef\xbf\xbd"

const char *const stream_names[] = { "stdout", "stderr" };

static const unsigned statuses[ERR_COUNT] = {
	[ERR_INVALID] = 400,    [ERR_UNAUTHENTICATED] = 401, [ERR_DENIED] = 403,
	[ERR_NOT_FOUND] = 404,  [ERR_CONFLICT] = 409,        [ERR_TOO_LARGE] = 413,
	[ERR_OVER_QUOTA] = 429, [ERR_UNAVAILABLE] = 503,
};

unsigned error_status(const struct error *err)
{
	return err->errnum == EMEDIUMTYPE ? MHD_HTTP_UNSUPPORTED_MEDIA_TYPE : statuses[err->code];
}

/* Every value is our own or a body's, so its depth is bounded. */
uint64_t json_weigh(const json_t *value)
{
	uint64_t size = 16 + json_string_length(value);
	const char *key;
	json_t *member;
	size_t index;

	json_array_foreach(value, index, member)
		size += json_weigh(member);
	json_object_foreach(unconst(value), key, member)
		size += strlen(key) + json_weigh(member);
	return size;
}

static void write_draft(struct exchange *exchange)
{
	struct draft *draft = &exchange->draft;
	int failed = 0;

	for (size_t i = 0; draft->has_outputs && i < COUNT(exchange->outputs); i++) {
		failed |= json_object_set_new(
			draft->value, stream_names[i],
			(exchange->encoding == ENCODING_BASE64 ? json_base64 : json_lossy)(
				buffer_slice(&exchange->outputs[i])));
		buffer_done(&exchange->outputs[i]);
	}
	if (!failed && (draft->text = json_dumps(draft->value, JSON_COMPACT))) {
		draft->size = strlen(draft->text);
		draft->text[draft->size++] = '\n';
	}
	json_decref(draft->value);
	draft->value = NULL;
}

void reply_json_as(struct exchange *exchange, unsigned status, const char *type, json_t *value)
{
	struct draft *draft = &exchange->draft;
	uint64_t size = json_weigh(value);

	if (exchange->status) {
		json_decref(value);
		return;
	}
	draft->type = type;
	draft->value = value;
	for (size_t i = 0; draft->has_outputs && i < COUNT(exchange->outputs); i++)
		size += buffer_size(&exchange->outputs[i]);
	exchange_reply_drafted(exchange, status, size, write_draft);
}

void reply_json(struct exchange *exchange, unsigned status, json_t *value)
{
	reply_json_as(exchange, status, "application/json", value);
}

void reply_with_outputs(struct exchange *exchange, json_t *value)
{
	if (!exchange->status)
		exchange->draft.has_outputs = true;
	reply_json(exchange, MHD_HTTP_OK, value);
}

void reply_empty(struct exchange *exchange)
{
	exchange_reply(exchange, MHD_HTTP_NO_CONTENT, NULL, NULL, 0);
}

static int write_piece(const char *bytes, size_t size, void *exchange)
{
	exchange_stream_write(exchange, bytes, size);
	return 0;
}

static void write_text(struct exchange *exchange, const char *text)
{
	exchange_stream_write(exchange, text, strlen(text));
}

void reply_open_events(struct exchange *exchange)
{
	exchange->sends_events = true;
	exchange_stream_open(exchange,
			     exchange->encoding == ENCODING_RAW ? RAW_EVENT_STREAM : EVENT_STREAM);
}

static void begin_event(struct exchange *exchange, const char *name)
{
	reply_open_events(exchange);
	write_text(exchange, name ? FORMAT("event: %s\ndata: ", name) : "data: ");
}

void reply_event(struct exchange *exchange, const char *name, json_t *value)
{
	begin_event(exchange, name);
	if (json_dump_callback(value, write_piece, exchange, JSON_COMPACT) < 0)
		exchange_stream_end(exchange, false);
	write_text(exchange, "\n\n");
	json_decref(value);
}

void reply_last_event(struct exchange *exchange, const char *name, json_t *value)
{
	reply_event(exchange, name, value);
	exchange_stream_end(exchange, true);
}

/* Writes at most 6 bytes for each that it reads. Returns how many. */
static size_t escape_lossy(struct slice bytes, uint8_t *out)
{
	static const uint8_t short_forms[UINT8_MAX + 1] = {
		['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
		['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'
	};
	const uint8_t *start = out;

	for (size_t at = 0, length; at < bytes.size; at += MAX(length, 1)) {
		uint8_t byte = bytes.bytes[at];

		length = byte < 0x80 ? 1 : utf8_char_length(bytes.bytes + at, bytes.size - at);
		if (length != 1) {
			out = length ? mempcpy(out, bytes.bytes + at, length)
				     : mempcpy(out, REPLACEMENT, strlen(REPLACEMENT));
		} else if (short_forms[byte]) {
			*out++ = '\\';
			*out++ = short_forms[byte];
		} else if (byte < ' ') {
			out = mempcpy(out, "\\u00", 4);
			*out++ = (uint8_t)('0' + (byte >> 4));
			*out++ = (uint8_t) "0123456789ABCDEF"[byte & 15];
		} else {
			*out++ = byte;
		}
	}
	return (size_t)(out - start);
}

static void write_escaped(struct exchange *exchange, struct slice bytes)
{
	static uint8_t escaped[6 * (16 * KIB)];

	while (bytes.size) {
		struct slice piece = { bytes.bytes, utf8_fitting(bytes, sizeof(escaped) / 6) };

		exchange_stream_write(exchange, escaped, escape_lossy(piece, escaped));
		bytes = slice_after(bytes, piece.size);
	}
}

/* jansson calls back for each escape, which is slow enough to hold up every other caller. */
void reply_bytes_event(struct exchange *exchange, const char *name, const char *field,
		       struct slice bytes, uint64_t next_offset)
{
	if (exchange->encoding == ENCODING_RAW) {
		reply_open_events(exchange);
		write_text(exchange, FORMAT("event: %s\nbytes: %zu\n\n", name, bytes.size));
		exchange_stream_write(exchange, bytes.bytes, bytes.size);
		return;
	}
	begin_event(exchange, name);
	write_text(exchange, FORMAT("{\"%s\":\"", field));
	if (exchange->encoding == ENCODING_UTF8)
		write_escaped(exchange, bytes);
	else if (exchange->stream == STREAM_OPEN && base64_encode(bytes, &exchange->unsent) < 0)
		exchange_stream_end(exchange, false);
	write_text(exchange, next_offset
				     ? FORMAT("\",\"next_offset\":%" PRIu64 "}\n\n", next_offset)
				     : "\"}\n\n");
}

static json_t *error_to_json(const struct error *err)
{
	return json_pack("{s{ss so}}", "error", "code", error_code_names[err->code], "message",
			 json_lossy_text(err->message));
}

static bool add_error_trailer(struct exchange *exchange, const struct error *err)
{
	AUTO_JSON json_t *body = error_to_json(err);
	AUTO_FREE char *text = json_dumps(body, JSON_COMPACT);

	return text && exchange->response &&
	       MHD_add_response_footer(exchange->response, "Cordon-Error", text) == MHD_YES;
}

static void refuse_plainly(struct exchange *exchange, const struct error *err)
{
	json_t *body = error_to_json(err);

	if (exchange->sends_events)
		reply_event(exchange, "error", body);
	else
		reply_json(exchange, error_status(err), body);
}

void reply_error(struct exchange *exchange, const struct error *err)
{
	bool has_begun = exchange->status;

	call_send(&exchange->call,
		  (struct msg){ .type = MSG_CANCEL, .cancel_cause = CANCEL_ERROR });
	exchange_abandon(exchange);
	if (!has_begun || exchange->sends_events) {
		if (exchange->authorized_ms && exchange->connection->knows_key)
			activity_note_refusal(exchange->connection->tenant, exchange->method,
					      exchange->path, err);
		(exchange->refuse ?: refuse_plainly)(exchange, err);
	}
	exchange_stream_end(exchange, exchange->sends_events || (exchange->may_end_in_error &&
								 exchange->stream == STREAM_OPEN &&
								 add_error_trailer(exchange, err)));
	if (!has_begun && exchange->status == MHD_HTTP_UNAUTHORIZED)
		exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
	if (!has_begun && (exchange->status == MHD_HTTP_TOO_MANY_REQUESTS || err->retry_after_s))
		exchange_add_header(exchange, "Retry-After",
				    FORMAT("%" PRIu64, err->retry_after_s ?: 1));
}

void reply_failure(struct exchange *exchange, enum error_code code, const char *format, ...)
{
	struct error err = { .code = code };
	va_list args;

	va_start(args, format);
	vsnprintf(err.message, sizeof(err.message), format, args);
	va_end(args);
	reply_error(exchange, &err);
}

json_t *json_lossy(struct slice bytes)
{
	json_t *valid = json_stringn((const char *)bytes.bytes, bytes.size);
	AUTO_FREE char *mended = valid ? NULL : malloc(strlen(REPLACEMENT) * bytes.size + 1);
	char *out = mended;

	if (!mended)
		return valid;
	for (size_t at = 0, length; at < bytes.size; at += MAX(length, 1)) {
		length = utf8_char_length(bytes.bytes + at, bytes.size - at);
		out = length ? mempcpy(out, bytes.bytes + at, length)
			     : mempcpy(out, REPLACEMENT, strlen(REPLACEMENT));
	}
	return json_stringn_nocheck(mended, (size_t)(out - mended));
}

json_t *json_lossy_text(const char *text)
{
	return json_lossy(slice_of_text(text));
}

json_t *json_base64(struct slice bytes)
{
	AUTO_BUFFER struct buffer text = { 0 };

	if (base64_encode(bytes, &text) < 0)
		return NULL;
	return json_stringn_nocheck((const char *)buffer_bytes(&text), buffer_size(&text));
}

struct slice json_bytes(const json_t *string)
{
	return (struct slice){ (const uint8_t *)json_string_value(string),
			       json_string_length(string) };
}

bool json_is_plain_text(const json_t *value)
{
	return json_is_string(value) &&
	       strlen(json_string_value(value)) == json_string_length(value);
}
