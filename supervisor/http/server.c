#include "supervisor/http/server.h"

#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "supervisor/client/settings.h"
#include "supervisor/http/decoder.h"
#include "supervisor/http/reply.h"
#include "supervisor/http/share.h"
#include "supervisor/http/tls.h"

#define OTHER_DESCRIPTORS 48

/* Holds a request's headers, then serves as its buffer for each direction. */
#define CONNECTION_MEMORY (128 * KIB)

/* Reading a refused body of up to this size lets a client that is still sending see the refusal. */
#define DISCARD_MAX (64 * MIB)

#define RETRY_ACCEPT_MS 50
#define FINISH_TIMEOUT_MS (5 * SECOND_MS)

/* A libmicrohttpd daemon serves either TLS or plain HTTP. */
struct daemon {
	struct MHD_Daemon *http;
	struct event *activity, *timer;
};

static struct {
	struct daemon plain, secure;
	exchange_action *router;
	struct event *accepts[LISTENERS_MAX], *retry;
	size_t listener_count;
	bool is_finished;
	uint64_t finish_by_ms; /* 0 until it is finishing */
	int hangups;
} server;

static void on_activity(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	const struct daemon *daemon = context;
	MHD_UNSIGNED_LONG_LONG wait_ms;

	/* A client can pass a socket over its own, and reading then closes that. */
	loop_interrupt_closes();
	MHD_run(daemon->http);
	timer_set(daemon->timer,
		  MHD_get_timeout(daemon->http, &wait_ms) == MHD_YES ? wait_ms : UNLIMITED);
}

static void set_accepting(bool wanted)
{
	for (size_t i = 0; i < server.listener_count; i++) {
		if (wanted && !server.finish_by_ms)
			event_add(server.accepts[i], NULL);
		else
			event_del(server.accepts[i]);
	}
}

void server_open(void)
{
	set_accepting(true);
}

/* A reply waits for the end of the body. */
static bool is_being_answered(const struct connection *connection)
{
	const struct exchange *exchange = connection->exchange;

	return exchange && exchange->status &&
	       !(exchange->phase == PHASE_BODY && exchange->body_may_never_end);
}

static void on_retry(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	if (!server.finish_by_ms)
		set_accepting(true);
	else if (connections_any(is_being_answered) && now_ms() < server.finish_by_ms)
		timer_set(server.retry, 1);
	else
		server.is_finished = true;
}

uint64_t server_tcp_port(void)
{
	for (size_t i = 0; i < server.listener_count; i++) {
		/* The port is at the same place in both kinds of address. */
		struct sockaddr_in6 address = { 0 };

		if (getsockname(event_get_fd(server.accepts[i]), (struct sockaddr *)&address,
				&(socklen_t){ sizeof(address) }) == 0 &&
		    address.sin6_family != AF_UNIX)
			return ntohs(address.sin6_port);
	}
	return 0;
}

bool server_has_tls(void)
{
	return server.secure.http;
}

bool server_is_finished(void)
{
	return server.is_finished;
}

/* In a server that stops, a stream with no call behind it can still be read to its end. */
static bool interrupt(const struct connection *connection)
{
	struct exchange *exchange = connection->exchange;

	if (exchange && (!exchange->status || exchange->call.slot ||
			 (exchange->stream == STREAM_OPEN && !settings.is_draining)))
		reply_error(exchange, &call_interrupted);
	return false;
}

void server_finish(void)
{
	server.finish_by_ms = now_ms() + FINISH_TIMEOUT_MS;
	set_accepting(false);
	connections_any(interrupt);
	timer_set(server.retry, 0);
}

/* Such a connection is not evicted, since the core's quotas limit how many there are. */
static bool waits_for_core(const struct connection *connection)
{
	return connection->exchange && connection->exchange->call.slot;
}

/* Until a connection has closed, new clients wait in the kernel's queue. */
static void make_room(void)
{
	connections_evict(waits_for_core);
	set_accepting(false);
	timer_set(server.retry, RETRY_ACCEPT_MS);
}

static void on_accept(evutil_socket_t listener, short what UNUSED, void *context UNUSED)
{
	struct sockaddr_storage peer = { 0 };
	socklen_t size = sizeof(peer);

	if (connections_are_full()) {
		make_room();
		return;
	}

	int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0) {
		if (errno == EMFILE || errno == ENFILE)
			make_room();
		return;
	}

	const struct daemon *daemon =
		server.secure.http && peer.ss_family != AF_UNIX ? &server.secure : &server.plain;

	/* It closes the socket if it fails. */
	if (MHD_add_connection(daemon->http, fd, (struct sockaddr *)&peer, size) == MHD_YES)
		event_active(daemon->activity, EV_READ, 0);
}

/*
 * libmicrohttpd does not watch a suspended connection, and a caller who hangs up must cancel its
 * job. This has its own epoll set because libevent 2.1's EV_CLOSED misses a reset, and spins on it.
 */
static void on_hangup(evutil_socket_t fd, short what UNUSED, void *context UNUSED)
{
	struct epoll_event events[64];
	int count = epoll_wait(fd, events, COUNT(events), 0);

	for (int i = 0; i < count; i++) {
		struct connection *connection = events[i].data.ptr;

		connection->has_hung_up = true;
		if (connection->exchange)
			exchange_wake(connection->exchange);
	}
}

static void on_connection(void *daemon, struct MHD_Connection *http, void **slot,
			  enum MHD_ConnectionNotificationCode code)
{
	int fd = MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;

	if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
		epoll_ctl(server.hangups, EPOLL_CTL_DEL, fd, NULL);
		if (*slot) {
			connections_remove(*slot);
			free(((struct connection *)*slot)->target);
		}
		free(*slot);
		set_accepting(true);
		return;
	}

	const struct sockaddr *peer =
		MHD_get_connection_info(http, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
	struct connection *connection = *slot = calloc(1, sizeof(*connection));
	struct epoll_event watch = { .events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = connection };

	if (!connection)
		return;
	*connection = (struct connection){ .http = http,
					   .daemon = ((struct daemon *)daemon)->activity,
					   .fd = fd,
					   .is_unix = peer->sa_family == AF_UNIX,
					   .is_tls = daemon == &server.secure,
					   .has_hung_up = epoll_ctl(server.hangups, EPOLL_CTL_ADD,
								    fd, &watch) < 0 };
	connections_add(connection, peer);
}

/* A reply before the body closes the connection, so that the body need not be read. */
static bool replies_before_body(const struct exchange *exchange)
{
	/* Only a known key can be over max_rate. */
	bool is_unauthenticated = !exchange->connection->knows_key && exchange->status != 429;
	uint64_t size = exchange_declared_size(exchange);

	/* A client that is sending a file or a job's input would not see the reply. */
	bool is_too_large = exchange->status == 413 && exchange->body_max;

	return size && (is_unauthenticated || is_too_large || size > DISCARD_MAX ||
			exchange_header(exchange, "Expect"));
}

static enum MHD_Result queue_reply(struct exchange *exchange)
{
	if (!exchange->response)
		return MHD_NO;
	return MHD_queue_response(exchange->connection->http, exchange->status, exchange->response);
}

static bool write_past_library(const struct connection *connection, const void *bytes, size_t size)
{
	if (!connection->is_tls)
		return write(connection->fd, bytes, size) > 0;
	return gnutls_record_send(
		       MHD_get_connection_info(connection->http, MHD_CONNECTION_INFO_GNUTLS_SESSION)
			       ->tls_session,
		       bytes, size) > 0;
}

/* libmicrohttpd can answer before a body or after it, and this one may have no end. */
static void interrupt_upload(const struct exchange *exchange)
{
	const struct slice *body = &exchange->reply_body;
	const char *head = FORMAT(
		"HTTP/1.1 %u Refused\r\nConnection: close\r\nContent-Type: application/json\r\n"
		"Content-Length: %zu\r\n\r\n",
		exchange->status, body->size);

	if (write_past_library(exchange->connection, head, strlen(head)) &&
	    write_past_library(exchange->connection, body->bytes, body->size))
		shutdown(exchange->connection->fd, SHUT_WR);
}

/* Reads up to DISCARD_MAX more after the reply, since closing on unread bytes would lose it. */
static enum MHD_Result discard_body(struct exchange *exchange, size_t *size)
{
	bool was_within_limit = exchange->discarded <= DISCARD_MAX;

	exchange->discarded += *size;
	*size = 0;
	if (was_within_limit && exchange->discarded > DISCARD_MAX && exchange->reply_body.size)
		interrupt_upload(exchange);
	return exchange->discarded > 2 * DISCARD_MAX ? MHD_NO : MHD_YES;
}

/* One piece for each turn of the loop, since a few compressed bytes can expand to very many. */
static size_t offer_decoded(struct exchange *exchange, struct slice input)
{
	uint64_t tenant = exchange->connection->tenant, start = share_start_work(tenant);
	struct slice piece;
	struct error err;

	if (decoder_peek(exchange->decoder, input, &piece, &err) < 0)
		reply_error(exchange, &err);

	size_t taken = piece.size ? exchange->on_body(exchange, piece) : 0;
	size_t used = decoder_take(exchange->decoder, taken);

	share_end_work(tenant, start);
	if (used < input.size && taken == piece.size)
		timer_set(exchange->pause, share_delay_ms(tenant));
	return used;
}

static enum MHD_Result offer_body(struct exchange *exchange, const char *body, size_t *size)
{
	if (!exchange->status && exchange->on_body)
		*size -= (exchange->decoder ? offer_decoded : exchange->on_body)(
			exchange, (struct slice){ (const uint8_t *)body, *size });
	if (exchange->status || !exchange->on_body)
		return discard_body(exchange, size);
	return *size ? exchange_suspend(exchange) : MHD_YES;
}

/* If it returns true, something will wake the exchange later. */
static bool must_wait(struct exchange *exchange, bool is_at_end)
{
	if (exchange->status)
		return false;
	if (exchange->may_proceed && !exchange->may_proceed(exchange))
		return !exchange->status;

	return is_at_end && buffer_size(&exchange->body) && exchange_pause_if_over_share(exchange);
}

static void tell_body_end(struct exchange *exchange)
{
	if (!exchange->status)
		exchange->on_body_end(exchange);
}

static void end_body(struct exchange *exchange)
{
	struct error err;

	exchange->phase = PHASE_REPLY;
	if (exchange->status || !exchange->on_body_end)
		return;

	uint64_t start = share_start_work(exchange->connection->tenant);

	if (exchange->decoder && decoder_finish(exchange->decoder, &err) < 0)
		reply_error(exchange, &err);
	else if (exchange->parse_body)
		exchange_offload(exchange, buffer_size(&exchange->body), exchange->parse_body,
				 tell_body_end);
	else
		tell_body_end(exchange);
	share_end_work(exchange->connection->tenant, start);
}

/* libmicrohttpd calls again and again, until the request has its reply. */
static enum MHD_Result step(struct exchange *exchange, const char *body, size_t *body_size)
{
	if (exchange->connection->has_hung_up && !exchange->status)
		return MHD_NO;
	if (exchange->then)
		return exchange_suspend(exchange);
	if (exchange->phase == PHASE_HEADERS) {
		if (exchange->status && replies_before_body(exchange))
			return queue_reply(exchange);
		if (!exchange->status && !exchange->is_accepted)
			return exchange_suspend(exchange);
		exchange->phase = PHASE_BODY;
		return MHD_YES;
	}
	if (exchange->phase == PHASE_BODY && must_wait(exchange, *body_size == 0))
		return exchange_suspend(exchange);
	if (*body_size)
		return offer_body(exchange, body, body_size);
	if (exchange->phase == PHASE_BODY)
		end_body(exchange);
	if (!exchange->status && exchange->on_wake)
		exchange->on_wake(exchange);
	return exchange->status && !exchange->then ? queue_reply(exchange)
						   : exchange_suspend(exchange);
}

static struct connection *connection_of(struct MHD_Connection *http)
{
	return MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

/* libmicrohttpd goes on to decode it in place. */
static void *on_target(void *context UNUSED, const char *target, struct MHD_Connection *http)
{
	struct connection *connection = connection_of(http);

	if (connection) {
		free(connection->target);
		connection->target = strdup(target ?: "");
	}
	return NULL;
}

static enum MHD_Result on_request(void *context UNUSED, struct MHD_Connection *http,
				  const char *path, const char *method, const char *version UNUSED,
				  const char *body, size_t *body_size, void **slot)
{
	struct exchange *exchange = *slot;

	if (!exchange) {
		struct connection *connection = connection_of(http);

		if (!connection || !(exchange = exchange_new(connection, method, path)))
			return MHD_NO;
		*slot = exchange;
		server.router(exchange);
	}
	return step(exchange, body, body_size);
}

static void on_completed(void *context UNUSED, struct MHD_Connection *http UNUSED, void **slot,
			 enum MHD_RequestTerminationCode code UNUSED)
{
	if (*slot)
		exchange_free(*slot);
	*slot = NULL;
}

static int start_daemon(struct daemon *daemon, struct error *err)
{
	bool is_secure = daemon == &server.secure;

	/* clang-format off */
	daemon->http = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
			(is_secure ? MHD_USE_TLS : 0U),
		0, NULL, NULL, on_request, NULL,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, daemon,
		MHD_OPTION_URI_LOG_CALLBACK, on_target, NULL,
		MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
		MHD_OPTION_CONNECTION_LIMIT, (unsigned)(CONNECTIONS_MAX + LISTENERS_MAX),
		MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
		MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)EXCHANGE_TIMEOUT_S,
		is_secure ? MHD_OPTION_HTTPS_CERT_CALLBACK : MHD_OPTION_END, tls_retrieve,
		MHD_OPTION_HTTPS_PRIORITIES, TLS_PRIORITIES,
		MHD_OPTION_END);
	/* clang-format on */
	if (!daemon->http)
		return error_sys(err, "start the %s server", is_secure ? "HTTPS" : "HTTP");

	int fd = MHD_get_daemon_info(daemon->http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;

	if (!(daemon->activity = event_watch(fd, on_activity, daemon)) ||
	    !(daemon->timer = evtimer_new(loop, on_activity, daemon)))
		return error_no_memory(err);
	return 0;
}

int server_start(int first_listener, size_t listener_count, bool has_tls, exchange_action *router,
		 struct error *err)
{
	struct rlimit files;

	server.router = router;
	server.hangups = epoll_create1(EPOLL_CLOEXEC);
	if (server.hangups < 0 || getrlimit(RLIMIT_NOFILE, &files) < 0 ||
	    listener_count > LISTENERS_MAX)
		return error_sys(err, "start the HTTP server");
	connections_init(
		MIN(CONNECTIONS_MAX, files.rlim_cur - MIN(OTHER_DESCRIPTORS, files.rlim_cur / 2)));
	if (start_daemon(&server.plain, err) < 0 ||
	    (has_tls && start_daemon(&server.secure, err) < 0))
		return -1;
	if (!event_watch(server.hangups, on_hangup, NULL) ||
	    !(server.retry = evtimer_new(loop, on_retry, NULL)))
		return error_no_memory(err);
	for (; server.listener_count < listener_count; server.listener_count++) {
		int fd = first_listener + (int)server.listener_count;

		if (fd_set_nonblocking(fd) < 0 ||
		    !(server.accepts[server.listener_count] =
			      event_new(loop, fd, EV_READ | EV_PERSIST, on_accept, NULL)))
			return error_sys(err, "watch a listener");
	}
	return 0;
}
