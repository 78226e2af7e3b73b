#include "proxy/conversation.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#define HTTPS_PORT 443
#define MISDIRECTED 421

void conversation_refuse(struct conversation *it, unsigned status, const char *why)
{
	it->is_cut = it->has_answered ||
		     buffer_printf(&it->to_job,
				   "HTTP/1.1 %u Refused by Cordon\r\nContent-Type: text/plain\r\n"
				   "Content-Length: %zu\r\nConnection: close\r\n\r\ncordon: %s\n",
				   status, strlen("cordon: \n") + strlen(why), why) < 0;
	it->is_over = true;
	buffer_done(&it->to_host);
}

static bool names_host(const char *value, const struct destination *host)
{
	const struct destination_text whole = destination_format(host->host, host->port);
	size_t length = (size_t)(strrchr(whole.text, ':') - whole.text);

	if (strncasecmp(value, whole.text, length) != 0)
		return false;
	value += length + (value[length] == '.');
	return streq(value, whole.text + length) || (!*value && host->port == HTTPS_PORT);
}

static int check_request(const struct conversation *it, const struct http_reader *request,
			 struct error *err)
{
	uint8_t method = request->parser.method;
	size_t hosts = 0, right = 0;

	for (size_t i = 0; i < request->count; i++)
		if (strcasecmp(request->headers[i].name, "Host") == 0) {
			hosts++;
			right += names_host(request->headers[i].value, &it->host);
		}
	/* A server takes the host from a whole URL, in place of the header. */
	if (hosts != 1 || right != 1 || *request->start != '/')
		return error_set(err, ERR_DENIED,
				 "this connection leads to %s, so a request needs that as its one "
				 "Host, and a path",
				 destination_format(it->host.host, it->host.port).text);
	/* TRACE asks for the request back. */
	if (method == HTTP_TRACE || method == HTTP_CONNECT || request->parser.http_major != 1)
		return error_set(err, ERR_INVALID,
				 "a host that has a credential is sent no TRACE or CONNECT, and "
				 "only HTTP/1");
	return 0;
}

/* Many servers take _ and - in a name for the same. */
static bool starts_line(const char *name, const char *line)
{
	for (; *name; name++, line++)
		if (tolower((unsigned char)*name) != tolower((unsigned char)*line) &&
		    !(strchr("-_", *name) && *line && strchr("-_", *line)))
			return false;
	return *line == ':';
}

/* The job's own account could take what it sends, and a compressed answer could not be masked. */
static bool is_replaced(const struct conversation *it, const char *name)
{
	static const char *const ours[] = { "Host:",
					    "Authorization:",
					    "Accept-Encoding:",
					    "Sec-WebSocket-Extensions:",
					    "Content-Length:",
					    "Transfer-Encoding:" };

	for (size_t i = 0; i < COUNT(ours) + it->headers.count; i++)
		if (starts_line(name,
				i < COUNT(ours) ? ours[i] : it->headers.items[i - COUNT(ours)]))
			return true;
	return false;
}

static int end_head(struct buffer *out, const struct http_reader *message, bool is_websocket,
		    bool keeps_alive)
{
	int failed = 0;

	if (message->is_chunked)
		failed |= buffer_printf(out, "Transfer-Encoding: chunked\r\n");
	else if (message->length != UNLIMITED)
		failed |= buffer_printf(out, "Content-Length: %" PRIu64 "\r\n", message->length);
	return failed | buffer_printf(out, "%s\r\n",
				      is_websocket ? "Connection: Upgrade\r\nUpgrade: websocket\r\n"
				      : keeps_alive ? ""
						    : "Connection: close\r\n");
}

static bool has_body(const struct http_reader *request)
{
	return request->is_chunked || (request->length && request->length != UNLIMITED);
}

static int on_request(void *owner, struct http_reader *request, struct error *err)
{
	struct conversation *it = owner;
	const llhttp_t *parser = &request->parser;
	struct buffer *out = &it->to_host;

	if (check_request(it, request, err) < 0)
		return -1;
	it->response.answers_head = parser->method == HTTP_HEAD;
	it->wants_websocket =
		parser->upgrade && !has_body(request) &&
		strcasecmp(http_reader_find(request, "Upgrade") ?: "", "websocket") == 0;

	int failed =
		buffer_printf(out, "%s %s HTTP/1.%u\r\nHost: %s\r\nAccept-Encoding: identity\r\n",
			      llhttp_method_name(parser->method), request->start,
			      parser->http_minor, http_reader_find(request, "Host"));

	for (size_t i = 0; i < it->headers.count; i++)
		failed |= buffer_printf(out, "%s\r\n", it->headers.items[i]);
	for (const struct http_header *each = request->headers;
	     each < request->headers + request->count; each++)
		if (!http_is_hop_header(each->name) && !is_replaced(it, each->name))
			failed |= buffer_printf(out, "%s: %s\r\n", each->name, each->value);
	return failed || end_head(out, request, it->wants_websocket, request->keeps_alive)
		       ? error_no_memory(err)
		       : 0;
}

static int on_request_body(void *owner, struct slice bytes, struct error *err)
{
	struct conversation *it = owner;

	return http_append(&it->to_host, bytes, it->request.is_chunked) < 0 ? error_no_memory(err)
									    : 0;
}

/*
 * A host that has ignored a body takes it for the start of another request, which could then
 * swallow the next one's credential as its own body.
 */
static bool may_go_on(const struct conversation *it)
{
	uint8_t method = it->request.parser.method;
	bool has_read_body = (method == HTTP_POST || method == HTTP_PUT || method == HTTP_PATCH) &&
			     it->response.parser.status_code / 100 == 2;

	return !it->is_retired && it->request.keeps_alive && it->response.keeps_alive &&
	       (!has_body(&it->request) || has_read_body);
}

static bool is_interim(const struct conversation *it)
{
	return it->response.parser.status_code < 200 && !it->is_websocket;
}

static int on_response(void *owner, struct http_reader *response, struct error *err)
{
	struct conversation *it = owner;
	unsigned status = response->parser.status_code;
	AUTO_BUFFER struct buffer head = { 0 };
	int failed = buffer_printf(&head, "HTTP/1.1 %03u %s\r\n", status, response->start);

	if ((it->is_websocket = status == 101) && !it->wants_websocket)
		return error_set(err, ERR_INVALID, "it switched protocols unasked");
	for (const struct http_header *each = response->headers;
	     each < response->headers + response->count; each++) {
		if (strcasecmp(each->name, "Content-Encoding") == 0 && *each->value &&
		    strcasecmp(each->value, "identity") != 0 &&
		    !(response->parser.flags & F_SKIPBODY) &&
		    (response->is_chunked || response->length))
			return error_set(err, ERR_INVALID,
					 "it is compressed though that was declined, so the "
					 "credential cannot be kept out of it");
		if (!http_is_hop_header(each->name))
			failed |= buffer_printf(&head, "%s: %s\r\n", each->name, each->value);
	}
	mask_apply(it->mask.texts, unconst(buffer_bytes(&head)), buffer_size(&head));
	failed |= end_head(&head, response, it->is_websocket, is_interim(it) || may_go_on(it));
	it->has_answered = !is_interim(it);
	it->is_chunking = response->is_chunked && !(response->parser.flags & F_SKIPBODY);
	return failed || http_append(&it->to_job, buffer_slice(&head), false) < 0
		       ? error_no_memory(err)
		       : 0;
}

static int pass_masked(struct conversation *it, struct slice bytes, bool is_last)
{
	return mask_pass(&it->mask, &bytes, is_last) < 0
		       ? -1
		       : http_append(&it->to_job, bytes, it->is_chunking);
}

static int on_response_body(void *owner, struct slice bytes, struct error *err)
{
	return pass_masked(owner, bytes, false) < 0 ? error_no_memory(err) : 0;
}

static int read_request(struct conversation *it, struct error *err)
{
	struct slice bytes = buffer_slice(&it->unread);

	if (it->is_websocket) {
		if (http_append(&it->to_host, bytes, false) < 0)
			return error_no_memory(err);
		bytes.size = 0;
	} else if (!it->request.has_ended && bytes.size) {
		if (http_reader_feed(&it->request, &bytes, err) < 0)
			return -1;
		if (it->request.has_ended && it->request.is_chunked &&
		    buffer_printf(&it->to_host, HTTP_LAST_CHUNK) < 0)
			return error_no_memory(err);
	}
	buffer_consume(&it->unread, buffer_size(&it->unread) - bytes.size);
	return 0;
}

static void advance(struct conversation *it)
{
	struct error err;

	while (!it->is_over) {
		if (read_request(it, &err) < 0) {
			conversation_refuse(
				it, err.code == ERR_DENIED ? MISDIRECTED : 400,
				err.code == ERR_DENIED
					? err.message
					: FORMAT("the request was refused: %s", err.message));
		} else if (it->is_websocket || !it->response.has_ended ||
			   (may_go_on(it) && !it->request.has_ended)) {
			return;
		} else if (!(it->is_over = !may_go_on(it))) {
			http_reader_next(&it->request);
			http_reader_next(&it->response);
			it->has_answered = false;
		}
	}
}

void conversation_from_job(struct conversation *it, struct slice bytes)
{
	if (http_append(&it->unread, bytes, false) < 0)
		conversation_refuse(it, 502, "out of memory");
	advance(it);
}

static int read_response(struct conversation *it, struct slice *bytes, struct error *err)
{
	if (!it->request.has_head || it->response.has_ended)
		return error_set(err, ERR_INVALID, "it answers no request");
	if (http_reader_feed(&it->response, bytes, err) < 0)
		return -1;
	if (!it->response.has_ended || it->is_websocket)
		return 0;
	if (is_interim(it))
		http_reader_next(&it->response);
	else if (pass_masked(it, slice_of_text(""), true) < 0 ||
		 (it->is_chunking && buffer_printf(&it->to_job, HTTP_LAST_CHUNK) < 0))
		return error_no_memory(err);
	return 0;
}

void conversation_from_host(struct conversation *it, struct slice bytes)
{
	struct error err;
	int result = 0;

	while (result == 0 && bytes.size && !it->is_websocket && !it->is_over)
		result = read_response(it, &bytes, &err);
	if (result == 0 && it->is_websocket)
		result = on_response_body(it, bytes, &err);
	if (result < 0 && (!it->request.has_head || it->response.has_ended))
		it->is_over = true;
	else if (result < 0)
		conversation_refuse(it, 502,
				    FORMAT("the host's answer was refused: %s", err.message));
	advance(it);
}

void conversation_retire(struct conversation *it)
{
	it->is_retired = true;
	it->is_over |= !it->request.has_head;
	advance(it);
}

void conversation_end_of_host(struct conversation *it)
{
	bool is_whole = it->is_websocket || it->response.has_ended ||
			http_reader_ends_with_stream(&it->response);

	/* With no answer at all, a client knows to try again on a new connection. */
	it->is_cut = is_whole ? pass_masked(it, slice_of_text(""), true) < 0 : it->has_answered;
	it->is_over = true;
}

void conversation_init(struct conversation *it, const struct destination *host,
		       struct strings headers, struct strings hidden)
{
	static const struct http_handler for_requests = { on_request, on_request_body },
					 for_responses = { on_response, on_response_body };

	*it = (struct conversation){ *host, headers, .mask.texts = hidden };
	http_reader_init(&it->request, HTTP_REQUEST, &for_requests, it);
	http_reader_init(&it->response, HTTP_RESPONSE, &for_responses, it);
}

void conversation_done(struct conversation *it)
{
	http_reader_done(&it->request);
	http_reader_done(&it->response);
	buffer_done(&it->to_host);
	buffer_done(&it->to_job);
	buffer_done(&it->unread);
	buffer_done(&it->mask.bytes);
}
