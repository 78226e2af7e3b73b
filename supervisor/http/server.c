#include "supervisor/http/server.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#define CONNECTIONS_MAX 1024
#define LISTENERS_MAX 16

/* Holds a request's headers, then serves as its buffer for each direction. */
#define CONNECTION_MEMORY (128 * KIB)

static struct {
	struct MHD_Daemon *daemon;
	server_router *router;
	struct event *activity, *timer, *accepts[LISTENERS_MAX];
	size_t listener_count, connection_count;
	bool is_accepting;
	int hangups;
} server;

void server_wake(void)
{
	event_active(server.activity, EV_READ, 0);
}

struct event_base *server_loop(void)
{
	return event_get_base(server.activity);
}

static void on_activity(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	MHD_UNSIGNED_LONG_LONG wait_ms;

	MHD_run(server.daemon);
	timer_set(server.timer,
		  MHD_get_timeout(server.daemon, &wait_ms) == MHD_YES ? wait_ms : UNLIMITED);
}

/* While we are full, new clients wait in the kernel's queue. */
static void set_accepting(bool wanted)
{
	for (size_t i = 0; wanted != server.is_accepting && i < server.listener_count; i++) {
		if (wanted)
			event_add(server.accepts[i], NULL);
		else
			event_del(server.accepts[i]);
	}
	server.is_accepting = wanted;
}

static void on_accept(evutil_socket_t listener, short what UNUSED, void *context UNUSED)
{
	struct sockaddr_storage peer;
	socklen_t size = sizeof(peer);
	int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
	bool lacks_descriptors = fd < 0 && errno == EMFILE && server.connection_count;

	/* It closes the socket if it fails. */
	if (fd >= 0 &&
	    MHD_add_connection(server.daemon, fd, (struct sockaddr *)&peer, size) == MHD_YES)
		server_wake();
	if (lacks_descriptors || server.connection_count >= CONNECTIONS_MAX)
		set_accepting(false);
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

static void on_connection(void *context UNUSED, struct MHD_Connection *http, void **slot,
			  enum MHD_ConnectionNotificationCode code)
{
	int fd = MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;

	if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
		epoll_ctl(server.hangups, EPOLL_CTL_DEL, fd, NULL);
		free(*slot);
		server.connection_count--;
		set_accepting(true);
		return;
	}

	struct connection *connection = calloc(1, sizeof(*connection));
	struct epoll_event watch = { .events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = connection };

	server.connection_count++;
	*slot = connection;
	if (connection) {
		connection->http = http;
		connection->has_hung_up = epoll_ctl(server.hangups, EPOLL_CTL_ADD, fd, &watch) < 0;
	}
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

static struct event *watch(struct event_base *loop, int fd, event_callback_fn callback)
{
	struct event *event = event_new(loop, fd, EV_READ | EV_PERSIST, callback, NULL);

	return event && event_add(event, NULL) == 0 ? event : NULL;
}

int server_start(struct event_base *loop, int first_listener, size_t listener_count,
		 server_router *router, struct error *err)
{
	server.router = router;
	server.hangups = epoll_create1(EPOLL_CLOEXEC);
	/* clang-format off */
	server.daemon = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME,
		0, NULL, NULL, on_request, NULL,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, NULL,
		MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
		MHD_OPTION_CONNECTION_LIMIT, (unsigned)(CONNECTIONS_MAX + LISTENERS_MAX),
		MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
		MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)EXCHANGE_PATIENCE_S,
		MHD_OPTION_END);
	/* clang-format on */
	if (server.hangups < 0 || !server.daemon || listener_count > LISTENERS_MAX)
		return error_sys(err, "start the HTTP server");

	int activity_fd = MHD_get_daemon_info(server.daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;

	if (!(server.activity = watch(loop, activity_fd, on_activity)) ||
	    !(server.timer = evtimer_new(loop, on_activity, NULL)) ||
	    !watch(loop, server.hangups, on_hangup))
		return error_no_memory(err);
	for (; server.listener_count < listener_count; server.listener_count++) {
		int fd = first_listener + (int)server.listener_count;

		if (fd_set_nonblocking(fd) < 0 ||
		    !(server.accepts[server.listener_count] = watch(loop, fd, on_accept)))
			return error_sys(err, "watch a listener");
	}
	server.is_accepting = true;
	return 0;
}
