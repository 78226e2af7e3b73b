#include "supervisor/http/body.h"

#include <strings.h>

#include "supervisor/http/decoder.h"
#include "supervisor/http/reply.h"

#define DEPTH_MAX 32

static void refuse_size(struct exchange *exchange)
{
	reply_failure(exchange, ERR_TOO_LARGE, "body: it is over the limit of %s",
		      exchange->body_max == JSON_BYTES_MAX
			      ? "48 MiB; send large files with PUT .../files"
			      : "4 KiB");
}

static size_t collect(struct exchange *exchange, struct slice bytes)
{
	struct error err;

	if (bytes.size > exchange->body_max - buffer_size(&exchange->body))
		refuse_size(exchange);
	else if (exchange_charge(exchange, bytes.size, &err) < 0)
		reply_error(exchange, &err);
	else if (buffer_append(&exchange->body, bytes.bytes, bytes.size) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	return bytes.size;
}

void body_expect(struct exchange *exchange, uint64_t body_max, exchange_action *on_body_end)
{
	uint64_t size = exchange_declared_size(exchange);

	exchange->body_max = body_max;
	exchange->on_body = collect;
	exchange->parse_body = body_parse;
	exchange->on_body_end = on_body_end;
	if (size > body_max && size != UNLIMITED)
		refuse_size(exchange);
	else
		exchange_accept(exchange);
}

int json_check_shape(struct slice text, struct error *err)
{
	size_t depth = 0, values = 1;
	bool in_string = false;

	for (size_t at = 0; at < text.size; at++) {
		uint8_t byte = text.bytes[at];

		if (in_string) {
			at += byte == '\\';
			in_string = byte != '"';
			continue;
		}
		in_string = byte == '"';
		values += byte == ',' || byte == '[' || byte == '{';
		depth += byte == '[' || byte == '{';
		depth -= depth && (byte == ']' || byte == '}');
		if (depth > DEPTH_MAX)
			return error_set(err, ERR_TOO_LARGE, "body: it is nested deeper than %d",
					 DEPTH_MAX);
		if (values > JSON_VALUES_MAX)
			return error_set(err, ERR_TOO_LARGE, "body: it has over %d values",
					 JSON_VALUES_MAX);
	}
	return 0;
}

static json_t *parse(struct exchange *exchange, struct error *err)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	AUTO_BUFFER struct buffer body = exchange->body;
	json_error_t problem;

	exchange->body = (struct buffer){ 0 };
	/* PowerShell writes one. */
	if (buffer_size(&body) >= 3 && memcmp(buffer_bytes(&body), byte_order_mark, 3) == 0)
		buffer_consume(&body, 3);
	if (buffer_size(&body) == 0)
		return json_object();
	if (json_check_shape(buffer_slice(&body), err) < 0)
		return NULL;

	json_t *value =
		json_loadb((const char *)buffer_bytes(&body), buffer_size(&body),
			   JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);

	if (json_is_object(value))
		return value;
	/* What it is near may be a secret. */
	if (!value && strstr(problem.text, " near '"))
		*strstr(problem.text, " near '") = '\0';
	if (value)
		error_set(err, ERR_INVALID, "body: expected a JSON object");
	else
		error_set(err, ERR_INVALID, "body: not valid JSON at line %d, column %d: %s",
			  problem.line, problem.column, problem.text);
	json_decref(value);
	return NULL;
}

void body_parse(struct exchange *exchange)
{
	error_no_memory(&exchange->parse_error);
	exchange->parsed = parse(exchange, &exchange->parse_error);
}

/* zlib's window and state, and a piece. */
#define DECODER_SIZE (112 * KIB)

/* Each asks for a partial or a conditional write, which no route does. */
static const char *const unsupported_headers[] = { "Content-Range", "If-Match", "If-None-Match",
						   "If-Unmodified-Since" };

/* A header may come more than once, and libmicrohttpd returns only the first. */
struct header_scan {
	struct exchange *exchange;
	unsigned compressions, framings;
	struct error refusal;
};

static bool is_word(const char *text, size_t length, const char *word)
{
	return length == strlen(word) && strncasecmp(text, word, length) == 0;
}

static int unsupported(const char *name, const char *value, const char *remedy, struct error *err)
{
	error_set(err, ERR_INVALID, "%s: \"%.100s\" is not supported; %s", name, value, remedy);
	err->errnum = EMEDIUMTYPE;
	return -1;
}

static int count_compressions(struct header_scan *scan, const char *list)
{
	const char *word = list;

	for (size_t length; *(word += strspn(word, ", \t")); word += length) {
		length = strcspn(word, ", \t");
		if (is_word(word, length, "identity"))
			continue;
		if (scan->compressions++ ||
		    !(is_word(word, length, "gzip") || is_word(word, length, "x-gzip") ||
		      is_word(word, length, "deflate")))
			return unsupported("Content-Encoding", list,
					   "use gzip or deflate, once, or none", &scan->refusal);
	}
	return 0;
}

static int check_header(struct header_scan *scan, const char *name, const char *value)
{
	struct error *err = &scan->refusal;

	if (strcasecmp(name, "Content-Encoding") == 0)
		return count_compressions(scan, value);
	if (strcasecmp(name, "Transfer-Encoding") == 0 &&
	    (scan->framings++ || strcasecmp(value, "chunked") != 0))
		return unsupported(name, value,
				   "use chunked alone, and Content-Encoding to compress", err);
	if (!scan->exchange->takes_multipart && strcasecmp(name, "Content-Type") == 0 &&
	    strncasecmp(value, "multipart/", 10) == 0)
		return unsupported(name, value, "send the bytes alone, as curl's -T does", err);
	if (strcasecmp(name, "Content-Length") == 0 &&
	    !streq(value, exchange_header(scan->exchange, name)))
		return error_set(err, ERR_INVALID, "%s: it is given twice", name);
	for (size_t i = 0; i < COUNT(unsupported_headers); i++)
		if (strcasecmp(name, unsupported_headers[i]) == 0)
			return error_set(err, ERR_INVALID,
					 "%s: it is not supported; a body is always taken whole",
					 name);
	return 0;
}

static enum MHD_Result on_header(void *context, enum MHD_ValueKind kind UNUSED, const char *name,
				 const char *value)
{
	struct header_scan *scan = context;

	if (check_header(scan, name, value ?: "") == 0)
		return MHD_YES;
	reply_error(scan->exchange, &scan->refusal);
	return MHD_NO;
}

bool body_check_headers(struct exchange *exchange)
{
	struct header_scan scan = { .exchange = exchange };

	if (streq(exchange->method, "PUT") || streq(exchange->method, "POST"))
		MHD_get_connection_values(exchange->connection->http, MHD_HEADER_KIND, on_header,
					  &scan);
	if (!scan.compressions)
		return !exchange->status;
	if (exchange->status == MHD_HTTP_UNSUPPORTED_MEDIA_TYPE)
		exchange_add_header(exchange, "Accept-Encoding", "gzip, deflate");
	if (!exchange->status && exchange_charge(exchange, DECODER_SIZE, &scan.refusal) < 0)
		reply_error(exchange, &scan.refusal);
	if (!exchange->status && !(exchange->decoder = decoder_new()))
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	return !exchange->status;
}
