/*
 * Reads HTTP/1 messages with llhttp. Whoever passes one on writes it anew from what is read here,
 * so that the next reader cannot find another message in the same bytes.
 */
#pragma once

#include <llhttp.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

#define HTTP_HEAD_MAX (64 * KIB)
#define HTTP_HEADERS_MAX 256

struct http_header {
	const char *name, *value;
};

struct http_reader;

struct http_handler {
	/* These two stop the reader with -1, and an error of their own in `err`. */
	int (*on_head)(void *owner, struct http_reader *reader, struct error *err);
	int (*on_body)(void *owner, struct slice bytes, struct error *err);
};

struct http_reader {
	llhttp_t parser;
	const struct http_handler *handler;
	void *owner;
	bool answers_head; /* its owner sets this for the response to a HEAD */

	/* From on_head until the next message begins. */
	const char *start; /* a request's target, or a response's reason */
	struct http_header headers[HTTP_HEADERS_MAX];
	size_t count;
	bool is_chunked, keeps_alive;
	uint64_t length; /* UNLIMITED if none is declared */

	bool has_head, has_ended;
	struct buffer texts;
	struct error *err;
	bool has_failed;
};

void http_reader_init(struct http_reader *reader, llhttp_type_t type,
		      const struct http_handler *handler, void *owner);
void http_reader_done(struct http_reader *reader);

/* Takes bytes off the front, up to the end of one message, when it sets `has_ended`. */
int http_reader_feed(struct http_reader *reader, struct slice *bytes, struct error *err);

/* After a message's end, for the next. */
void http_reader_next(struct http_reader *reader);

/* Whether the end of the stream is also the proper end of the body. */
bool http_reader_ends_with_stream(const struct http_reader *reader);

/* The first such header's value, or NULL. */
const char *http_reader_find(const struct http_reader *reader, const char *name);

/* Whether it is about the connection or the framing, and so not to be passed on. */
bool http_is_hop_header(const char *name);

/* Of a body. Empty bytes add nothing. */
int http_append(struct buffer *out, struct slice bytes, bool is_chunked);

#define HTTP_LAST_CHUNK "0\r\n\r\n"
