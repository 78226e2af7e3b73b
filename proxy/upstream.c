#include "proxy/upstream.h"

#include <stdio.h>

int upstream_ask(int fd, const struct egress_proxy *proxy, const char *host, uint64_t port,
		 struct error *err)
{
	const struct destination_text target = destination_format(host, port);
	char request[2048];
	int size = snprintf(request, sizeof(request),
			    "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s%s%s\r\n", target.text,
			    target.text, *proxy->login ? "Proxy-Authorization: Basic " : "",
			    proxy->login, *proxy->login ? "\r\n" : "");

	/* A new socket has room for it all. */
	return write(fd, request, (size_t)size) == size ? 0 : error_sys(err, "write");
}

static bool is_whole(const struct upstream_reply *reply)
{
	return reply->size >= 4 && memcmp(reply->text + reply->size - 4, "\r\n\r\n", 4) == 0;
}

int upstream_read(int fd, struct upstream_reply *reply, struct error *err)
{
	const size_t status_at = strlen("HTTP/1.1 ");
	ssize_t got = 1;

	while (!is_whole(reply) && reply->size < sizeof(reply->text) - 1 &&
	       (got = read(fd, reply->text + reply->size, 1)) == 1)
		reply->size++;
	if (got < 0 && errno == EAGAIN)
		return 0;

	/* Only the number is passed on, since the rest is not the sandbox's to see. */
	const char *status = reply->text + status_at;

	if (!after_prefix(reply->text, "HTTP/1.") || strspn(status, CHARS_DIGIT) != 3 ||
	    (*status == '2' && !is_whole(reply)))
		return error_set(err, ERR_UNAVAILABLE, "its reply is not HTTP, or is cut short");
	return *status == '2' ? 1 : error_set(err, ERR_UNAVAILABLE, "it answered %.3s", status);
}
