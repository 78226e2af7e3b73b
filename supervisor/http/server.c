#include "supervisor/http/server.h"

#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "supervisor/http/crowd.h"
#include "supervisor/http/tls.h"

#define LISTENERS_MAX 16
#define OTHER_DESCRIPTORS 48

/* Holds a request's headers, then serves as its buffer for each direction. */
#define CONNECTION_MEMORY (128 * KIB)

#define RETRY_ACCEPT_MS 50
#define FINISH_TIMEOUT_MS (5 * SECOND_MS)

/* One of libmicrohttpd's serves either TLS or plain HTTP. */
struct daemon {
	struct MHD_Daemon *http;
	struct event *activity, *timer;
};

static struct {
	struct daemon plain, secure;
	server_router *router;
	struct event *accepts[LISTENERS_MAX], *retry;
	size_t listener_count;
	bool is_accepting;
	uint64_t finish_by_ms; /* 0 until it is finishing */
	int hangups;
} server;

void server_wake(void)
{
	event_active(server.plain.activity, EV_READ, 0);
	if (server.secure.http)
		event_active(server.secure.activity, EV_READ, 0);
}

struct event_base *server_loop(void)
{
	return event_get_base(server.plain.activity);
}

static void on_activity(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	const struct daemon *daemon = context;
	MHD_UNSIGNED_LONG_LONG wait_ms;

	MHD_run(daemon->http);
	timer_set(daemon->timer,
		  MHD_get_timeout(daemon->http, &wait_ms) == MHD_YES ? wait_ms : UNLIMITED);
}

static void set_accepting(bool wanted)
{
	wanted &= !server.finish_by_ms;
	for (size_t i = 0; wanted != server.is_accepting && i < server.listener_count; i++) {
		if (wanted)
			event_add(server.accepts[i], NULL);
		else
			event_del(server.accepts[i]);
	}
	server.is_accepting = wanted;
}

void server_open(void)
{
	set_accepting(true);
}

static void on_retry(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	if (!server.finish_by_ms)
		set_accepting(true);
	else if (crowd_is_being_answered() && now_ms() < server.finish_by_ms)
		timer_set(server.retry, 1);
	else
		event_base_loopbreak(server_loop());
}

void server_finish(void)
{
	server.finish_by_ms = now_ms() + FINISH_TIMEOUT_MS;
	set_accepting(false);
	timer_set(server.retry, 0);
}

/* Until a connection has closed, new clients wait in the kernel's queue. */
static void make_room(void)
{
	crowd_evict();
	set_accepting(false);
	timer_set(server.retry, RETRY_ACCEPT_MS);
}

static void on_accept(evutil_socket_t listener, short what UNUSED, void *context UNUSED)
{
	struct sockaddr_storage peer = { 0 };
	socklen_t size = sizeof(peer);

	if (crowd_is_full()) {
		make_room();
		return;
	}

	int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0) {
		if (errno == EMFILE || errno == ENFILE)
			make_room();
		return;
	}

	bool is_secure = server.secure.http && peer.ss_family != AF_UNIX;

	/* It closes the socket if it fails. */
	if (MHD_add_connection(is_secure ? server.secure.http : server.plain.http, fd,
			       (struct sockaddr *)&peer, size) == MHD_YES)
		server_wake();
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
		if (*slot)
			crowd_remove(*slot);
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
					   .fd = fd,
					   .is_unix = peer->sa_family == AF_UNIX,
					   .is_tls = daemon == &server.secure,
					   .has_hung_up = epoll_ctl(server.hangups, EPOLL_CTL_ADD,
								    fd, &watch) < 0 };
	crowd_add(connection, peer);
}

static enum MHD_Result on_request(void *context UNUSED, struct MHD_Connection *http,
				  const char *path, const char *method, const char *version UNUSED,
				  const char *body, size_t *body_size, void **slot)
{
	struct exchange *exchange = *slot;

	if (!exchange) {
		struct connection *connection =
			MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
				->socket_context;

		if (!connection || !(exchange = exchange_new(connection, method, path)))
			return MHD_NO;
		*slot = exchange;
		server.router(exchange);
	}
	return exchange_step(exchange, body, body_size);
}

static void on_completed(void *context UNUSED, struct MHD_Connection *http UNUSED, void **slot,
			 enum MHD_RequestTerminationCode code UNUSED)
{
	if (*slot)
		exchange_free(*slot);
	*slot = NULL;
}

static int start_daemon(struct event_base *loop, struct daemon *daemon, struct error *err)
{
	bool is_secure = daemon == &server.secure;

	/* clang-format off */
	daemon->http = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
			(is_secure ? MHD_USE_TLS : 0U),
		0, NULL, NULL, on_request, NULL,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, daemon,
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

	if (!(daemon->activity = event_watch(loop, fd, on_activity, daemon)) ||
	    !(daemon->timer = evtimer_new(loop, on_activity, daemon)))
		return error_no_memory(err);
	return 0;
}

int server_start(struct event_base *loop, int first_listener, size_t listener_count, bool has_tls,
		 server_router *router, struct error *err)
{
	struct rlimit files;

	server.router = router;
	server.hangups = epoll_create1(EPOLL_CLOEXEC);
	if (server.hangups < 0 || getrlimit(RLIMIT_NOFILE, &files) < 0 ||
	    listener_count > LISTENERS_MAX)
		return error_sys(err, "start the HTTP server");
	crowd_init(
		MIN(CONNECTIONS_MAX, files.rlim_cur - MIN(OTHER_DESCRIPTORS, files.rlim_cur / 2)));
	if (start_daemon(loop, &server.plain, err) < 0 ||
	    (has_tls && start_daemon(loop, &server.secure, err) < 0))
		return -1;
	if (!event_watch(loop, server.hangups, on_hangup, NULL) ||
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
