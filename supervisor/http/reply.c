#include "supervisor/http/reply.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/base/base64.h"

#define EVENT_STREAM "text/event-stream"
#define RAW_EVENT_STREAM "application/vnd.cordon.events"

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

	for (size_t i = 0; i < draft->attachment_count; i++) {
		struct attachment *each = &draft->attachments[i];

		failed |= json_object_set_new(
			draft->value, each->name,
			(each->as_base64 ? json_base64 : json_lossy)(buffer_slice(&each->bytes)));
		buffer_done(&each->bytes);
	}
	if (!failed && (draft->text = json_dumps(draft->value, JSON_COMPACT))) {
		draft->size = strlen(draft->text);
		draft->text[draft->size++] = '\n';
	}
	json_decref(draft->value);
	draft->value = NULL;
}

void reply_attach(struct exchange *exchange, const char *name, struct buffer *bytes, bool as_base64)
{
	struct draft *draft = &exchange->draft;

	if (exchange->status || draft->attachment_count == COUNT(draft->attachments))
		return;
	draft->attachments[draft->attachment_count++] =
		(struct attachment){ name, *bytes, as_base64 };
	*bytes = (struct buffer){ 0 };
}

void reply_json_as(struct exchange *exchange, unsigned status, const char *type, json_t *value)
{
	struct draft *draft = &exchange->draft;
	uint64_t size = json_weigh(value);

	if (exchange->status) {
		json_decref(value);
		return;
	}
	draft->status = status;
	draft->type = type;
	draft->value = value;
	for (size_t i = 0; i < draft->attachment_count; i++)
		size += buffer_size(&draft->attachments[i].bytes);
	exchange_reply_drafted(exchange, size, write_draft);
}

void reply_json(struct exchange *exchange, unsigned status, json_t *value)
{
	reply_json_as(exchange, status, "application/json", value);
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
	exchange_stream_open(exchange, exchange->has_raw_events ? RAW_EVENT_STREAM : EVENT_STREAM);
}

static void begin_event(struct exchange *exchange, const char *name)
{
	reply_open_events(exchange);
	if (name) {
		write_text(exchange, "event: ");
		write_text(exchange, name);
		write_text(exchange, "\n");
	}
	write_text(exchange, "data: ");
}

void reply_event(struct exchange *exchange, const char *name, json_t *value)
{
	begin_event(exchange, name);
	if (json_dump_callback(value, write_piece, exchange, JSON_COMPACT) < 0)
		exchange_stream_end(exchange, false);
	write_text(exchange, "\n\n");
	json_decref(value);
}

/* base64 needs no escaping, so it can skip jansson, which looks at every character. */
void reply_base64_event(struct exchange *exchange, const char *name, struct slice bytes)
{
	begin_event(exchange, name);
	write_text(exchange, "{\"data\":\"");
	if (exchange->stream == STREAM_OPEN && base64_encode(bytes, &exchange->unsent) < 0)
		exchange_stream_end(exchange, false);
	write_text(exchange, "\"}\n\n");
}

void reply_raw_event(struct exchange *exchange, const char *name, struct slice bytes)
{
	char head[64];

	snprintf(head, sizeof(head), "event: %s\nbytes: %zu\n\n", name, bytes.size);
	reply_open_events(exchange);
	write_text(exchange, head);
	exchange_stream_write(exchange, bytes.bytes, bytes.size);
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
				     : mempcpy(out, "\xef\xbf\xbd", 3);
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

/* jansson calls back for each escape, which is slow enough to hold up every other caller. */
void reply_text_event(struct exchange *exchange, const char *name, const char *field,
		      struct slice bytes)
{
	static uint8_t escaped[6 * (16 * KIB)];

	begin_event(exchange, name);
	write_text(exchange, "{\"");
	write_text(exchange, field);
	write_text(exchange, "\":\"");
	while (bytes.size) {
		struct slice piece = { bytes.bytes, utf8_fitting(bytes, sizeof(escaped) / 6) };

		exchange_stream_write(exchange, escaped, escape_lossy(piece, escaped));
		bytes = slice_after(bytes, piece.size);
	}
	write_text(exchange, "\"}\n\n");
}

static void refuse_plainly(struct exchange *exchange, const struct error *err)
{
	json_t *body = json_pack("{s{ss so}}", "error", "code", error_code_names[err->code],
				 "message", json_lossy_text(err->message));

	if (exchange->sends_events)
		reply_event(exchange, "error", body);
	else
		reply_json(exchange, error_status(err), body);
}

void reply_error(struct exchange *exchange, const struct error *err)
{
	bool has_begun = exchange->status;
	char seconds[32];

	call_send(&exchange->call,
		  (struct msg){ .type = MSG_CANCEL, .cancel_cause = CANCEL_ERROR });
	call_abandon(&exchange->call);
	if (!has_begun || exchange->sends_events) {
		if (exchange->authorized_ms && exchange->connection->knows_key)
			activity_note_refusal(exchange->connection->tenant, exchange->method,
					      exchange->path, err);
		(exchange->refuse ?: refuse_plainly)(exchange, err);
	}
	exchange_stream_end(exchange, exchange->sends_events);
	if (!has_begun && exchange->status == MHD_HTTP_UNAUTHORIZED)
		exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
	snprintf(seconds, sizeof(seconds), "%" PRIu64, err->retry_after_s ?: 1);
	if (!has_begun && (exchange->status == MHD_HTTP_TOO_MANY_REQUESTS || err->retry_after_s))
		exchange_add_header(exchange, "Retry-After", seconds);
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
	static const char replacement[] = "\xef\xbf\xbd";
	AUTO_BUFFER struct buffer mended = { 0 };
	size_t valid_from = 0;

	for (size_t at = 0; at < bytes.size;) {
		size_t length = bytes.bytes[at] < 0x80
					? 1
					: utf8_char_length(bytes.bytes + at, bytes.size - at);

		if (length == 0) {
			if (buffer_append(&mended, bytes.bytes + valid_from, at - valid_from) < 0 ||
			    buffer_append(&mended, replacement, strlen(replacement)) < 0)
				return NULL;
			valid_from = at + 1;
		}
		at += length ?: 1;
	}
	if (valid_from) {
		if (buffer_append(&mended, bytes.bytes + valid_from, bytes.size - valid_from) < 0)
			return NULL;
		bytes = buffer_slice(&mended);
	}
	return json_stringn_nocheck((const char *)bytes.bytes, bytes.size);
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
