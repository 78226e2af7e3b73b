#include "supervisor/http/upgrade.h"

#include <gnutls/gnutls.h>

/* A whole record, so that GnuTLS holds nothing back. */
#define READ_SIZE (16 * KIB)

/* Like read() and write(), but with 0 for "not now", and -1 for the end. */
static ssize_t transfer(const struct connection *connection, void *bytes, size_t size, bool sends)
{
	if (!connection->is_tls) {
		ssize_t moved = sends ? write(connection->fd, bytes, size)
				      : read(connection->fd, bytes, size);

		return moved > 0                                          ? moved
		       : moved < 0 && (errno == EAGAIN || errno == EINTR) ? 0
									  : -1;
	}

	gnutls_session_t tls =
		MHD_get_connection_info(connection->http, MHD_CONNECTION_INFO_GNUTLS_SESSION)
			->tls_session;
	ssize_t moved =
		sends ? gnutls_record_send(tls, bytes, size) : gnutls_record_recv(tls, bytes, size);

	return moved > 0                                                  ? moved
	       : moved == GNUTLS_E_AGAIN || moved == GNUTLS_E_INTERRUPTED ? 0
									  : -1;
}

static void hang_up(struct exchange *exchange)
{
	for (size_t i = 0; i < COUNT(exchange->upgraded); i++) {
		event_release(exchange->upgraded[i]);
		exchange->upgraded[i] = NULL;
	}
	exchange->connection->has_hung_up = true;
	exchange_wake(exchange);
}

static int watch(struct event *event, bool is_wanted)
{
	return is_wanted ? event_add(event, NULL) : event_del(event);
}

void upgrade_advance(struct exchange *exchange)
{
	struct buffer *unsent = &exchange->unsent;
	ssize_t sent = 0;

	if (!*exchange->upgraded)
		return;
	while (buffer_size(unsent) &&
	       (sent = transfer(exchange->connection, unconst(buffer_bytes(unsent)),
				buffer_size(unsent), true)) > 0)
		buffer_consume(unsent, (size_t)sent);
	if (buffer_size(unsent) < DATA_MAX)
		exchange_return_credit(exchange);
	if (sent < 0 || exchange->stream == STREAM_BROKEN ||
	    (exchange->stream == STREAM_ENDED && !buffer_size(unsent)) ||
	    watch(exchange->upgraded[0], !exchange->call.input.size) < 0 ||
	    watch(exchange->upgraded[1], buffer_size(unsent)) < 0)
		hang_up(exchange);
}

static void on_socket(evutil_socket_t fd UNUSED, short what, void *context)
{
	struct exchange *exchange = context;
	struct buffer *input = &exchange->body;

	if (what & EV_READ) {
		buffer_truncate(input, 0);

		uint8_t *room = buffer_reserve(input, READ_SIZE);
		ssize_t got = room ? transfer(exchange->connection, room, READ_SIZE, false) : -1;

		if (got < 0) {
			hang_up(exchange);
			return;
		}
		buffer_commit(input, (size_t)got);
	}
	if (exchange->on_upgraded)
		exchange->on_upgraded(exchange,
				      what & EV_READ ? buffer_slice(input) : slice_of_text(""));
	else if (what & EV_READ)
		call_feed(&exchange->call, buffer_slice(input), false);
	upgrade_advance(exchange);
}

void upgrade_begin(struct exchange *exchange)
{
	int fd = exchange->connection->fd;

	exchange->on_wake = NULL;
	exchange->upgraded[0] = event_new(loop, fd, EV_READ | EV_PERSIST, on_socket, exchange);
	exchange->upgraded[1] = event_new(loop, fd, EV_WRITE | EV_PERSIST, on_socket, exchange);
	/* Not at once, since the request has yet to be suspended. */
	if (exchange->upgraded[0] && exchange->upgraded[1]) {
		event_active(exchange->upgraded[1], EV_WRITE, 0);
	} else {
		hang_up(exchange);
		timer_set(exchange->pause, 0);
	}
}
