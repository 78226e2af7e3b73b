#include "supervisor/http/body.h"

#include "supervisor/http/reply.h"

#define DEPTH_MAX 32
#define VALUES_MAX 50000

static void refuse_size(struct exchange *exchange)
{
	reply_failure(exchange, ERR_TOO_LARGE, "body: it is over the limit of %s",
		      exchange->body_max == JSON_BYTES_MAX
			      ? "48 MiB; send large files with PUT .../files"
			      : "4 KiB");
}

static void expect(struct exchange *exchange, uint64_t body_max)
{
	uint64_t size = exchange_declared_size(exchange);

	exchange->body_max = body_max;
	exchange->digest = body_parse;
	if (size > body_max && size != UNLIMITED)
		refuse_size(exchange);
	else
		exchange_accept(exchange);
}

void body_expect_json(struct exchange *exchange)
{
	expect(exchange, JSON_BYTES_MAX);
}

void body_expect_small_json(struct exchange *exchange)
{
	expect(exchange, 4 * KIB);
}

size_t body_collect(struct exchange *exchange, struct slice bytes)
{
	struct error err;

	if (bytes.size > exchange->body_max - buffer_size(&exchange->body))
		refuse_size(exchange);
	else if (exchange_charge(exchange, bytes.size, &err) < 0)
		reply_error(exchange, &err);
	else if (buffer_append(&exchange->body, bytes.bytes, bytes.size) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	exchange->body_size = buffer_size(&exchange->body);
	return bytes.size;
}

/* jansson spends about 80 times a small value's size on it, so the shape is checked first. */
static int check_shape(struct slice text, struct error *err)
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
		if (values > VALUES_MAX)
			return error_set(err, ERR_TOO_LARGE, "body: it has over %d values",
					 VALUES_MAX);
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
	if (check_shape(buffer_slice(&body), err) < 0)
		return NULL;

	json_t *value =
		json_loadb((const char *)buffer_bytes(&body), buffer_size(&body),
			   JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);

	if (json_is_object(value))
		return value;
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

json_t *body_take_json(struct exchange *exchange, struct error *err)
{
	json_t *value = exchange->parsed;

	exchange->parsed = NULL;
	if (!value)
		*err = exchange->parse_error;
	return value;
}
