#include "runner/net/heads.h"

#include <stdio.h>

#include "common/base/units.h"

static int refuse(struct error *err)
{
	return error_set(
		err, ERR_INVALID,
		"this is a proxy: send CONNECT HOST:PORT, or a request for http://HOST/PATH");
}

/* [USER@]HOST[:PORT]. Only the core's reading of the host counts, so this need not be strict. */
static int parse_authority(char *text, struct proxy_request *request, struct error *err)
{
	char *host = strrchr(text, '@') ? strrchr(text, '@') + 1 : text;
	char *rest = host + strcspn(host, *host == '[' ? "]" : ":");
	size_t length = (size_t)(rest - host);

	if (*host == '[' && *rest) {
		host++;
		length--;
		rest++;
	}
	if (!length || length > HOST_NAME_LENGTH_MAX ||
	    (*rest &&
	     (*rest != ':' || quantity_parse(UNIT_COUNT, rest + 1, &request->port, err) < 0)) ||
	    !request->port || request->port > UINT16_MAX)
		return refuse(err);
	snprintf(request->host, sizeof(request->host), "%.*s", (int)length, host);
	return 0;
}

static bool is_header(const char *line, const char *name)
{
	return strncasecmp(line, name, strlen(name)) == 0;
}

/* The connection leads to one host, so it must not be kept for a request to another. */
static int rewrite_headers(char *headers, bool is_upgrade, struct buffer *out)
{
	int failed = 0;

	for (char *line; (line = strsep(&headers, "\n")) && headers;)
		if (!is_header(line, "Proxy-") && !is_header(line, "Connection:") &&
		    !is_header(line, "Keep-Alive:"))
			failed |= buffer_printf(out, "%s\n", line);
	return failed |
	       buffer_printf(out, "Connection: %s\r\n\r\n", is_upgrade ? "Upgrade" : "close");
}

/* `head` has each of its lines' ends, but not the empty line. */
static int parse_head(char *head, struct proxy_request *request, struct buffer *out,
		      struct error *err)
{
	char *version = strsep(&head, "\n");
	const char *method = strsep(&version, " ");
	char *target = strsep(&version, " ");

	if (!head || !version || !after_prefix(version, "HTTP/1."))
		return refuse(err);
	*request = (struct proxy_request){ .is_connect = streq(method, "CONNECT") };
	if (request->is_connect)
		return parse_authority(target, request, err);
	if (is_header(target, "https://"))
		return error_set(err, ERR_INVALID,
				 "for https://, a client must use CONNECT, and this one does not");
	if (!is_header(target, "http://"))
		return refuse(err);

	char *authority = target + strlen("http://"), *path = authority + strcspn(authority, "/?");

	if (buffer_printf(out, "%s %s%s %s\n", method, *path == '/' ? "" : "/", path, version) <
		    0 ||
	    rewrite_headers(head, is_header(head, "Upgrade:") || strcasestr(head, "\nUpgrade:"),
			    out) < 0)
		return error_no_memory(err);
	*path = '\0';
	request->port = 80;
	return parse_authority(authority, request, err);
}

int request_parse(struct buffer *bytes, struct proxy_request *request, struct error *err)
{
	const uint8_t *start = buffer_bytes(bytes),
		      *end = memmem(start, buffer_size(bytes), "\r\n\r\n", 4);
	AUTO_BUFFER struct buffer out = { 0 };

	/* Not HTTP. A client that was given an https:// proxy sends TLS, and would wait. */
	if (buffer_size(bytes) && (*start < 'A' || *start > 'Z'))
		return refuse(err);
	if (!end)
		return buffer_size(bytes) < REQUEST_HEAD_MAX
			       ? 0
			       : error_set(err, ERR_TOO_LARGE,
					   "the request's headers are over 32 KiB");

	size_t size = (size_t)(end - start) + 4;
	AUTO_FREE char *head = strndup((const char *)start, size - 2);

	if (!head)
		return error_no_memory(err);
	if (strlen(head) != size - 2)
		return refuse(err);
	if (parse_head(head, request, &out, err) < 0)
		return -1;
	if (buffer_append(&out, start + size, buffer_size(bytes) - size) < 0)
		return error_no_memory(err);

	struct buffer old = *bytes;

	*bytes = out;
	out = old;
	return 1;
}

/* With `is_final`, the next bytes are no head. */
static int pass_head(struct slice head, bool *is_final, struct buffer *out)
{
	AUTO_FREE char *text = strndup((const char *)head.bytes, head.size - 2);

	if (!text)
		return -1;

	const char *status = strlen(text) == head.size - 2 && after_prefix(text, "HTTP/1.")
				     ? strchr(text, ' ')
				     : NULL;
	char *headers = text;

	*is_final = !status || status[1] != '1' || after_prefix(status, " 101");
	if (!status || status[1] == '1')
		return buffer_append(out, head.bytes, head.size);
	return buffer_printf(out, "%s\n", strsep(&headers, "\n")) < 0
		       ? -1
		       : rewrite_headers(headers, false, out);
}

int reply_pass(struct buffer *held, struct buffer *out)
{
	for (bool is_final = false; !is_final;) {
		const uint8_t *start = buffer_bytes(held),
			      *end = memmem(start, buffer_size(held), "\r\n\r\n", 4);

		if (!end && buffer_size(held) < REQUEST_HEAD_MAX)
			return 0;
		if (!end)
			break;

		const struct slice head = { start, (size_t)(end - start) + 4 };

		if (pass_head(head, &is_final, out) < 0)
			return -1;
		buffer_consume(held, head.size);
	}
	return buffer_append(out, buffer_bytes(held), buffer_size(held)) < 0 ? -1 : 1;
}
