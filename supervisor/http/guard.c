#include "supervisor/http/guard.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <strings.h>

#include "supervisor/http/reply.h"
#include "supervisor/settings.h"

#define HEADERS_MAX (16 * KIB)

/* A page can point its own name at 127.0.0.1, and is then same-origin with a keyless server. */
static bool is_local_host(const char *host)
{
	struct in_addr address;
	char name[64];

	if (streq(host, "[::1]") || after_prefix(host, "[::1]:"))
		return true;
	snprintf(name, sizeof(name), "%.*s", (int)strcspn(host, ":"), host);
	return strcasecmp(name, "localhost") == 0 ||
	       (inet_pton(AF_INET, name, &address) == 1 &&
		ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

static bool is_allowed_origin(const char *origin, const char *host)
{
	const char *authority = after_prefix(origin, "http://") ?: after_prefix(origin, "https://");

	for (size_t i = 0; i < settings.origins.count; i++)
		if (strcasecmp(origin, settings.origins.items[i]) == 0)
			return true;
	if (strings_contain(settings.origins, "*") ||
	    (strings_contain(settings.origins, "localhost") && authority &&
	     is_local_host(authority)))
		return true;
	return authority && host && strcasecmp(authority, host) == 0;
}

/*
 * The origin has passed, so it may send any header. To a browser, * does not cover
 * Authorization.
 */
static void answer_preflight(struct exchange *exchange)
{
	bool is_ours = after_prefix(exchange->path, "/v1/");

	exchange_reply(exchange, MHD_HTTP_OK, "text/html", NULL, 0);
	if (!exchange->allowed_origin)
		exchange_add_header(exchange, "Access-Control-Allow-Credentials", "true");
	exchange_add_header(exchange, "Access-Control-Allow-Methods",
			    is_ours ? "GET, POST, PUT, DELETE" : "GET, POST, DELETE, OPTIONS");
	exchange_add_header(exchange, "Access-Control-Allow-Headers",
			    exchange_setting(exchange, "Access-Control-Request-Headers")
				    ?: (is_ours ? "Authorization, Content-Type" : "*"));
	exchange_add_header(exchange, "Access-Control-Max-Age", "600");
}

bool guard_admit(struct exchange *exchange)
{
	const char *host = exchange_header(exchange, "Host"),
		   *origin = exchange_header(exchange, "Origin");
	size_t size = MHD_get_connection_info(exchange->connection->http,
					      MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)
			      ->header_size;

	if (size > HEADERS_MAX)
		reply_failure(exchange, ERR_TOO_LARGE,
			      "headers: %zu bytes is over the limit of 16 KiB", size);
	else if (settings.is_keyless && host && !is_local_host(host))
		reply_failure(
			exchange, ERR_DENIED,
			"Host: a server with no key answers to localhost only, not \"%.200s\"",
			host);
	else if (origin && !is_allowed_origin(origin, host))
		reply_failure(exchange, ERR_DENIED,
			      "Origin: \"%.200s\" is not allowed by --cors-origins or the policy's "
			      "origins",
			      origin);
	else
		exchange->allowed_origin = origin;

	if (!exchange->status && streq(exchange->method, "OPTIONS"))
		answer_preflight(exchange);
	return !exchange->status;
}
