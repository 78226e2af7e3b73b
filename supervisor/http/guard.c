#include "supervisor/http/guard.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <strings.h>

#include "supervisor/client/settings.h"
#include "supervisor/http/preview_host.h"
#include "supervisor/http/reply.h"

#define HEADERS_MAX (16 * KIB)

/* A bit for each. None is ever cleared, since a page stays open after its port has closed. */
static uint8_t sandbox_ports[(UINT16_MAX + 1) / NBBY];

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

void guard_distrust_port(uint64_t port)
{
	sandbox_ports[(uint16_t)port / NBBY] |= (uint8_t)(1U << port % NBBY);
}

void guard_distrust_ports(struct slice bitmap)
{
	for (size_t i = 0; i < MIN(bitmap.size, sizeof(sandbox_ports)); i++)
		sandbox_ports[i] |= bitmap.bytes[i];
}

static const char *authority_of(const char *origin)
{
	return after_prefix(origin, "http://") ?: after_prefix(origin, "https://") ?: "";
}

/* 0 unless the page is on this machine. */
static uint16_t local_port_of(const char *origin)
{
	const char *authority = authority_of(origin);
	const char *colon = strchr(strchr(authority, ']') ?: authority, ':');

	if (!is_local_host(authority))
		return 0;
	if (!colon)
		return after_prefix(origin, "https://") ? 443 : 80;
	return (uint16_t)strtoul(colon + 1, NULL, 10);
}

static bool is_named(const char *origin, const char *host)
{
	for (size_t i = 0; i < settings.origins.count; i++)
		if (strcasecmp(origin, settings.origins.items[i]) == 0)
			return true;
	return strings_contain(settings.origins, "*") ||
	       (host && *host && strcasecmp(authority_of(origin), host) == 0);
}

static int check_origin(const char *origin, const char *host, struct error *err)
{
	uint16_t port = local_port_of(origin);
	bool is_local = port && strings_contain(settings.origins, "localhost");

	if (preview_host_parse(authority_of(origin), &(struct preview_host){ 0 }))
		return error_set(err, ERR_DENIED,
				 "Origin: a preview's page can never call the API");
	if (is_named(origin, host) || (is_local && isclr(sandbox_ports, port)))
		return 0;
	return error_set(err, ERR_DENIED,
			 "Origin: \"%.200s\" %s named in --cors-origins or the policy's origins",
			 origin,
			 is_local ? "may be a sandbox's page, and is not itself" : "is not");
}

bool guard_admit_caller(struct exchange *exchange)
{
	const char *site = exchange_header(exchange, "Sec-Fetch-Site") ?: "none";

	if (!exchange->allowed_origin && (streq(site, "same-site") || streq(site, "cross-site")))
		reply_failure(exchange, ERR_DENIED,
			      "Origin: it is missing, and another site's page made this request");
	return !exchange->status;
}

/* The origin has passed, so it may send any header. A browser's * leaves out Authorization. */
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
	struct error err;

	if (size > HEADERS_MAX)
		reply_failure(exchange, ERR_TOO_LARGE,
			      "headers: %zu bytes is over the limit of 16 KiB", size);
	else if (settings.is_keyless && host && !is_local_host(host))
		reply_failure(
			exchange, ERR_DENIED,
			"Host: a server with no key answers to localhost only, not \"%.200s\"",
			host);
	else if (origin && check_origin(origin, host, &err) < 0)
		reply_error(exchange, &err);
	else
		exchange->allowed_origin = origin;

	if (!exchange->status && streq(exchange->method, "OPTIONS"))
		answer_preflight(exchange);
	return !exchange->status;
}
