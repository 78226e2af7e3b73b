#include "supervisor/preview/preview.h"

#include <inttypes.h>
#include <strings.h>

#include "supervisor/api/request.h"
#include "supervisor/api/show.h"
#include "supervisor/authenticate.h"
#include "supervisor/client/settings.h"
#include "supervisor/http/server.h"
#include "supervisor/http/upgrade.h"
#include "supervisor/preview/forward.h"
#include "supervisor/preview/token.h"

/* No other host, and no page with no TLS, can set a cookie that is named so. */
#define SECURE_PREFIX "__Host-"

static const char *header_or_empty(const struct exchange *exchange, const char *name)
{
	return exchange_header(exchange, name) ?: "";
}

/* A visitor who lies about it changes only what they get themselves. */
static bool is_secure(const struct exchange *exchange)
{
	return exchange->connection->is_tls ||
	       streq(header_or_empty(exchange, "X-Forwarded-Proto"), "https");
}

static void on_minted(struct exchange *exchange, const struct msg *msg)
{
	const char *host = header_or_empty(exchange, "Host");
	const char *port = strchrnul(strchr(host, ']') ?: host, ':');
	bool is_direct =
		exchange->connection->is_unix && !exchange_header(exchange, "X-Forwarded-Proto");
	const char *own_port = FORMAT(":%" PRIu64, server_tcp_port());

	reply_json(exchange, MHD_HTTP_CREATED,
		   json_pack("{so sI ss so}", "url",
			     json_sprintf("%s://%" PRIu64 "-%s.%s%.*s/?" TOKEN_PARAMETER "=%s",
					  (is_direct ? server_has_tls() : is_secure(exchange))
						  ? "https"
						  : "http",
					  exchange->fields->job.port, msg->info.id,
					  settings.preview_domain,
					  (int)strspn(is_direct ? own_port : port, ":" CHARS_DIGIT),
					  is_direct ? own_port : port, msg->key),
			     "port", (json_int_t)exchange->fields->job.port, "sandbox",
			     msg->info.id, "expires_at", time_to_json(msg->info.expires_unix_ms)));
}

void preview_create(struct exchange *exchange)
{
	const struct fields *fields = exchange->fields;

	if (!server_tcp_port() && !exchange_header(exchange, "X-Forwarded-Proto"))
		reply_failure(exchange, ERR_CONFLICT,
			      "a browser cannot reach this server, which has no TCP address in "
			      "`listen`; `cordon port --forward` needs none");
	else
		request_ask(exchange,
			    (struct msg){ MSG_MINT, .ttl_ms = fields->sandbox.ttl_ms,
					  .preview_port = fields->job.port },
			    on_minted);
}

static void refuse(struct exchange *exchange, const struct error *err)
{
	char *text = NULL;

	if (exchange->stream != STREAM_NONE) {
		exchange_stream_end(exchange, false);
		upgrade_advance(exchange);
		return;
	}

	int size = asprintf(&text, "Cordon: %s\n", err->message);

	exchange_reply(exchange, error_status(err), "text/plain; charset=utf-8",
		       size < 0 ? NULL : text, (size_t)MAX(size, 0));
}

/*
 * Previews share a site, so a browser sends one's cookie with another's requests. It says who asks
 * in Sec-Fetch-Site, or else, as for a WebSocket, in Origin.
 */
static bool is_from_own_page(const struct exchange *exchange)
{
	const char *site = exchange_header(exchange, "Sec-Fetch-Site"),
		   *origin = exchange_header(exchange, "Origin");

	if (site)
		return streq(site, "same-origin") || streq(site, "none") ||
		       (streq(header_or_empty(exchange, "Sec-Fetch-Mode"), "navigate") &&
			streq(exchange->method, "GET"));
	return !origin || strcasecmp(after_prefix(strstr(origin, "://") ?: "://", "://"),
				     header_or_empty(exchange, "Host")) == 0;
}

static const char *cookie_name(struct exchange *exchange, const char *prefix)
{
	const struct preview *preview = exchange->state;

	return arena_printf(&exchange->arena, "%s" TOKEN_COOKIE "%" PRIu64 "-%s", prefix,
			    preview->host.port, preview->host.sandbox)
		       ?: TOKEN_COOKIE;
}

/* The first works in another site's frame too. With no TLS, only some browsers take it. */
static void make_cookies(struct exchange *exchange, uint64_t valid_ms)
{
	struct preview *preview = exchange->state;
	const char *common = FORMAT("=%s; Path=/; HttpOnly; Max-Age=%" PRIu64,
				    exchange->connection->key, valid_ms / SECOND_MS + 1);
	const char **cookies = preview->new_cookies.items;

	cookies[0] = arena_printf(&exchange->arena, "%s%s; Secure; SameSite=None; Partitioned",
				  cookie_name(exchange, SECURE_PREFIX), common);
	cookies[1] = arena_printf(&exchange->arena, "%s%s; SameSite=Lax", cookie_name(exchange, ""),
				  common);
	preview->new_cookies.count = exchange->arena.has_failed ? 0 : preview->is_secure ? 1 : 2;
}

/* So that no page can read the token in its address. */
static void redirect(struct exchange *exchange)
{
	const struct preview *preview = exchange->state;
	/* After two slashes would come another host. */
	bool needs_dot = preview->target[1] == '/' || preview->target[1] == '\\';

	exchange_reply(exchange, MHD_HTTP_SEE_OTHER, NULL, NULL, 0);
	exchange_add_header(
		exchange, "Location",
		arena_printf(&exchange->arena, "%s%s", needs_dot ? "/." : "", preview->target));
	for (size_t i = 0; i < preview->new_cookies.count; i++)
		exchange_add_header(exchange, "Set-Cookie", preview->new_cookies.items[i]);
}

static void on_expiry(evutil_socket_t fd UNUSED, short what UNUSED, void *exchange)
{
	reply_failure(exchange, ERR_UNAUTHENTICATED, "the token has expired");
}

static void on_admitted(struct exchange *exchange)
{
	struct preview *preview = exchange->state;
	/* With no TLS, a browser sends only the second. Other clients may not follow a redirect. */
	bool is_for_page = streq(exchange->method, "GET") &&
			   (streq(header_or_empty(exchange, "Sec-Fetch-Mode"), "navigate") ||
			    exchange_header(exchange, "Upgrade-Insecure-Requests"));

	if (preview->new_cookies.items)
		make_cookies(exchange, exchange->valid_ms);
	if (preview->new_cookies.items && is_for_page) {
		redirect(exchange);
	} else if ((preview->expiry = evtimer_new(loop, on_expiry, exchange))) {
		timer_set(preview->expiry, exchange->valid_ms);
		turn_await(exchange, forward_begin);
	} else {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	}
}

static void on_close(struct exchange *exchange)
{
	struct preview *preview = exchange->state;

	event_release(preview->expiry);
	http_reader_done(&preview->response);
}

static struct slice find_token(struct exchange *exchange, struct slice in_target)
{
	struct preview *preview = exchange->state;
	const char *cookies = header_or_empty(exchange, "Cookie");
	AUTO_BUFFER struct buffer others = { 0 };

	if (in_target.size) {
		preview->new_cookies.items = arena_alloc(&exchange->arena, 2, sizeof(char *));
		return in_target;
	}

	struct slice token =
		token_take_from_cookies(cookies, cookie_name(exchange, SECURE_PREFIX), &others);

	return token.size || preview->is_secure
		       ? token
		       : token_take_from_cookies(cookies, cookie_name(exchange, ""), &others);
}

static void admit(struct exchange *exchange)
{
	struct preview *preview = exchange->state;
	AUTO_BUFFER struct buffer target = { 0 };
	struct slice in_target =
		token_take_from_target(exchange->connection->target ?: "", &target);
	/* E2B's SDK gives its caller this for a sandbox's hosts. It is the sandbox's own token. */
	const char *whole = exchange_setting(exchange, "E2B-Traffic-Access-Token");
	struct slice token = whole ? slice_of_text(whole) : find_token(exchange, in_target);

	preview->target = arena_text(&exchange->arena, (const char *)buffer_bytes(&target),
				     buffer_size(&target));
	memcpy(exchange->sandbox, preview->host.sandbox, sizeof(preview->host.sandbox));
	if (exchange->arena.has_failed)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	else if (!preview->host.has_our_domain || !preview->host.port ||
		 preview->host.port > UINT16_MAX || *preview->target != '/')
		reply_failure(exchange, ERR_NOT_FOUND, "there is no preview at this address");
	else if (!token.size)
		reply_failure(exchange, ERR_UNAUTHENTICATED,
			      "this preview opens only by its link, which has a token");
	else if (!in_target.size && !is_from_own_page(exchange))
		reply_failure(exchange, ERR_DENIED, "another site's page made this request");
	else if (exchange_header(exchange, "Service-Worker"))
		reply_failure(exchange, ERR_DENIED,
			      "a preview can have no service worker, which would see the token of "
			      "its next link");
	else
		authenticate_preview(exchange, token, whole ? 0 : preview->host.port, on_admitted);
}

bool preview_route(struct exchange *exchange)
{
	struct preview_host host;
	struct preview *preview;

	if (!preview_host_parse(header_or_empty(exchange, "Host"), &host))
		return false;
	exchange->refuse = refuse;
	if ((preview = exchange->state = request_alloc(exchange, sizeof(*preview)))) {
		preview->host = host;
		preview->is_secure = is_secure(exchange);
		exchange->on_close = on_close;
		admit(exchange);
	}
	return true;
}
