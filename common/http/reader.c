#include "common/http/reader.h"

#include <strings.h>

static int stop(struct http_reader *reader)
{
	reader->has_failed = true;
	return -1;
}

static int keep(struct http_reader *reader, const char *bytes, size_t size)
{
	/* Trailers are dropped. */
	if (reader->has_head)
		return 0;
	if (buffer_size(&reader->texts) + size > HTTP_HEAD_MAX)
		error_set(reader->err, ERR_TOO_LARGE, "its headers are over 64 KiB");
	else if (buffer_append(&reader->texts, bytes, size) < 0)
		error_no_memory(reader->err);
	else
		return 0;
	return stop(reader);
}

static int on_text(llhttp_t *parser, const char *bytes, size_t size)
{
	struct http_reader *reader = parser->data;

	/* Older versions let a bare CR into a reason, and a folded line's break into a value. */
	if (memchr(bytes, '\r', size) || memchr(bytes, '\n', size) || memchr(bytes, '\0', size)) {
		error_set(reader->err, ERR_INVALID, "a header has a control character");
		return stop(reader);
	}
	return keep(reader, bytes, size);
}

static int on_text_end(llhttp_t *parser)
{
	return keep(parser->data, "", 1);
}

/* A response may have no reason at all, so the first text is ended here. */
static int on_name(llhttp_t *parser, const char *bytes, size_t size)
{
	struct http_reader *reader = parser->data;

	if (!reader->start && on_text_end(parser) < 0)
		return -1;
	reader->start = "";
	return on_text(parser, bytes, size);
}

static const char *take_trimmed(char **rest)
{
	char *text = *rest, *end = text + strlen(text);

	*rest = end + 1;
	while (end > text && (end[-1] == ' ' || end[-1] == '\t'))
		*--end = '\0';
	return text;
}

static int split_head(struct http_reader *reader)
{
	/* So that the last of them is whole, whatever came. */
	if (buffer_append(&reader->texts, "\0", 2) < 0)
		return error_no_memory(reader->err);

	char *rest = (char *)reader->texts.memory;
	const char *end = rest + buffer_size(&reader->texts) - 2;

	for (reader->start = take_trimmed(&rest); rest < end; reader->count++) {
		struct http_header *header = &reader->headers[reader->count];

		if (reader->count == HTTP_HEADERS_MAX)
			return error_set(reader->err, ERR_TOO_LARGE, "it has over %d headers",
					 HTTP_HEADERS_MAX);
		header->name = rest;
		rest += strlen(rest) + 1;
		header->value = take_trimmed(&rest);
		if (!*header->name || strpbrk(header->name, " \t"))
			return error_set(reader->err, ERR_INVALID, "a header's name has a space");
		if (strcasecmp(header->name, "Transfer-Encoding") == 0 &&
		    (reader->is_chunked ||
		     !(reader->is_chunked = strcasecmp(header->value, "chunked") == 0)))
			return error_set(reader->err, ERR_INVALID,
					 "Transfer-Encoding can only be chunked, once");
	}
	if (reader->is_chunked != !!(reader->parser.flags & F_CHUNKED))
		return error_set(reader->err, ERR_INVALID, "its Transfer-Encoding is unclear");
	return 0;
}

static int on_head(llhttp_t *parser)
{
	struct http_reader *reader = parser->data;
	unsigned status = parser->status_code;
	bool lacks_body = parser->type == HTTP_RESPONSE &&
			  (reader->answers_head || status < 200 || status == 204 || status == 304);

	reader->has_head = true;
	parser->flags |= lacks_body ? F_SKIPBODY : 0;
	reader->length = parser->flags & F_CONTENT_LENGTH
				 ? MIN(parser->content_length, UNLIMITED - 1)
				 : UNLIMITED;
	reader->keeps_alive = parser->http_major == 1 && parser->http_minor == 1 &&
			      llhttp_should_keep_alive(parser);
	if (split_head(reader) < 0 ||
	    reader->handler->on_head(reader->owner, reader, reader->err) < 0)
		return stop(reader);
	return lacks_body;
}

static int on_body(llhttp_t *parser, const char *bytes, size_t size)
{
	struct http_reader *reader = parser->data;

	return reader->handler->on_body(reader->owner,
					(struct slice){ (const uint8_t *)bytes, size },
					reader->err) < 0
		       ? stop(reader)
		       : 0;
}

static int on_end(llhttp_t *parser)
{
	((struct http_reader *)parser->data)->has_ended = true;
	return HPE_PAUSED;
}

void http_reader_init(struct http_reader *reader, llhttp_type_t type,
		      const struct http_handler *handler, void *owner)
{
	static const llhttp_settings_t settings = { .on_url = on_text,
						    .on_status = on_text,
						    .on_header_field = on_name,
						    .on_header_field_complete = on_text_end,
						    .on_header_value = on_text,
						    .on_header_value_complete = on_text_end,
						    .on_headers_complete = on_head,
						    .on_body = on_body,
						    .on_message_complete = on_end };

	*reader = (struct http_reader){ .handler = handler, .owner = owner };
	llhttp_init(&reader->parser, type, &settings);
	reader->parser.data = reader;
}

void http_reader_done(struct http_reader *reader)
{
	buffer_done(&reader->texts);
}

void http_reader_next(struct http_reader *reader)
{
	bool answers_head = reader->answers_head;

	http_reader_done(reader);
	http_reader_init(reader, (llhttp_type_t)reader->parser.type, reader->handler,
			 reader->owner);
	reader->answers_head = answers_head;
}

int http_reader_feed(struct http_reader *reader, struct slice *bytes, struct error *err)
{
	const char *start = (const char *)bytes->bytes;

	reader->err = err;

	llhttp_errno_t result = llhttp_execute(&reader->parser, start, bytes->size);

	if (reader->has_failed)
		return -1;
	if (result != HPE_OK && !reader->has_ended)
		return error_set(err, ERR_INVALID, "it is not valid HTTP/1.1: %s",
				 llhttp_get_error_reason(&reader->parser));
	*bytes = slice_after(
		*bytes, result == HPE_OK ? bytes->size
					 : (size_t)(llhttp_get_error_pos(&reader->parser) - start));
	return 0;
}

bool http_reader_ends_with_stream(const struct http_reader *reader)
{
	return reader->has_head && llhttp_message_needs_eof(&reader->parser);
}

const char *http_reader_find(const struct http_reader *reader, const char *name)
{
	for (size_t i = 0; i < reader->count; i++)
		if (strcasecmp(reader->headers[i].name, name) == 0)
			return reader->headers[i].value;
	return NULL;
}

bool http_is_hop_header(const char *name)
{
	static const char *const names[] = { "Connection",       "Content-Length",
					     "Keep-Alive",       "Proxy-Authorization",
					     "Proxy-Connection", "TE",
					     "Trailer",          "Transfer-Encoding",
					     "Upgrade" };

	for (size_t i = 0; i < COUNT(names); i++)
		if (strcasecmp(name, names[i]) == 0)
			return true;
	return false;
}

int http_append(struct buffer *out, struct slice bytes, bool is_chunked)
{
	if (!is_chunked || !bytes.size)
		return buffer_append(out, bytes.bytes, bytes.size);
	return buffer_printf(out, "%zx\r\n", bytes.size) < 0 ||
			       buffer_append(out, bytes.bytes, bytes.size) < 0
		       ? -1
		       : buffer_append(out, "\r\n", 2);
}
