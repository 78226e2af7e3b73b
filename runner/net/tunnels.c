#include "runner/net/tunnels.h"

#include <netinet/tcp.h>
#include <stdio.h>

#include "common/net/egress.h"
#include "runner/jobs/proxy_variables.h"
#include "runner/net/heads.h"
#include "runner/net/loopback.h"
#include "runner/net/refusals.h"
#include "runner/poller.h"
#include "runner/uplink.h"

#define HEAD_TIMEOUT_MS (30 * SECOND_MS)

/* Closing on unread bytes would destroy a refusal, so the client gets this long to leave. */
#define REFUSAL_TIMEOUT_MS (2 * SECOND_MS)

#define ACCEPT_PAUSE_MS 20

struct end {
	struct tunnel tunnel;
	/* Until the two sides are joined: the socket, which the tunnel does not have yet. */
	int waiting_fd;

	/* For one that leads out. */
	enum {
		READING_HEAD,
		ASKING,
		REFUSING,
		JOINED
	} step;
	struct buffer head;
	struct proxy_request request;
	bool is_plain; /* HTTP, whose reply's head is still to come; once joined, `head` has that */
	bool is_by_name; /* its client knows of no proxy, and hears nothing from us */
	uint64_t deadline_ms;

	/* For one that leads in. */
	uint64_t port;
	int family;
};

static int proxy = -1;
static uint64_t proxy_port, paused_until_ms;
static struct end *ends[2 * TUNNELS_MAX];
static size_t count, outward_count;

static bool is_outward(uint64_t id)
{
	return id < FIRST_INWARD_ID;
}

static void to_core(struct tunnel *tunnel UNUSED, const struct msg *msg)
{
	uplink_send(msg);
}

static struct end *add_end(uint64_t id, bool is_udp)
{
	struct end *end = calloc(1, sizeof(*end));

	if (!end)
		return NULL;
	tunnel_init(&end->tunnel, id, is_udp, to_core);
	end->waiting_fd = -1;
	ends[id - FIRST_OUTWARD_ID] = end;
	count++;
	outward_count += is_outward(id);
	return end;
}

static void free_end(struct end *end)
{
	ends[end->tunnel.id - FIRST_OUTWARD_ID] = NULL;
	count--;
	outward_count -= is_outward(end->tunnel.id);
	tunnel_release(&end->tunnel);
	fd_close(&end->waiting_fd);
	buffer_done(&end->head);
	free(end);
}

static void end_join(struct end *end)
{
	setsockopt(end->waiting_fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	end->tunnel.fd = fd_take(&end->waiting_fd);
	end->step = JOINED;
}

static void connect_inward(struct end *end, int family)
{
	fd_close(&end->waiting_fd);
	end->family = family;
	end->waiting_fd = loopback_connect(
		family, (end->tunnel.is_udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK, end->port);
	if (end->waiting_fd < 0)
		tunnel_close(&end->tunnel, NULL);
	else if (end->tunnel.is_udp)
		end_join(end);
}

static void on_connected(void *context)
{
	struct end *end = context;
	int errnum = 0;

	getsockopt(end->waiting_fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){ sizeof(errnum) });
	if (!errnum)
		end_join(end);
	/* A server that was told `localhost` may have taken only ::1. */
	else if (end->family == AF_INET)
		connect_inward(end, AF_INET6);
	else
		tunnel_close(&end->tunnel, NULL);
}

/* We are woken once, when the request has come, and not first for its connection. */
static int listen_as_proxy(uint32_t address)
{
	proxy = loopback_listen(address, &proxy_port);
	if (proxy >= 0)
		setsockopt(proxy, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){ 1 }, sizeof(int));
	return proxy;
}

void proxy_start(void)
{
	proxy_port = uplink_setup.has_docker ? SANDBOX_DOCKER_PROXY_PORT : 0;
	if (listen_as_proxy(uplink_setup.has_docker ? INADDR_ANY : INADDR_LOOPBACK) < 0 ||
	    proxy_variables_set(proxy_port) < 0)
		fatal("start the proxy: %m");
}

void proxy_pause(void)
{
	fd_close(&proxy);
}

int proxy_resume(struct error *err)
{
	return proxy_port && listen_as_proxy(INADDR_LOOPBACK) < 0
		       ? error_sys(err, "start the proxy")
		       : 0;
}

static void on_request_bytes(void *context);

static void ask_core(struct end *end)
{
	end->step = ASKING;
	uplink_send(&(struct msg){ .type = MSG_CONNECT,
				   .id = end->tunnel.id,
				   .connect = { end->request.host, end->request.port } });
}

void tunnels_accept(int listener, const char *host, uint64_t port)
{
	AUTO_FD int fd = outward_count == TUNNELS_MAX
				 ? -1
				 : accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	size_t slot = 0;

	while (slot < TUNNELS_MAX && ends[slot])
		slot++;

	struct end *end =
		fd >= 0 && slot < TUNNELS_MAX ? add_end(FIRST_OUTWARD_ID + slot, false) : NULL;

	if (!end) {
		paused_until_ms = now_ms() + ACCEPT_PAUSE_MS;
		return;
	}
	end->waiting_fd = fd_take(&fd);
	end->deadline_ms = now_ms() + HEAD_TIMEOUT_MS;
	if ((end->is_by_name = host)) {
		snprintf(end->request.host, sizeof(end->request.host), "%s", host);
		end->request.port = port;
		ask_core(end);
	} else {
		on_request_bytes(end);
	}
}

bool tunnels_may_accept(void)
{
	if (now_ms() >= paused_until_ms)
		return outward_count < TUNNELS_MAX;
	poller_wake_by(paused_until_ms);
	return false;
}

static void on_client(void *context UNUSED)
{
	tunnels_accept(proxy, NULL, 0);
}

/* Most clients show only the status line of a refused CONNECT, so the reason is there too. */
static void refuse(struct end *end, enum error_code code, const char *why)
{
	static const unsigned statuses[ERR_COUNT] = { [ERR_INVALID] = 400,
						      [ERR_DENIED] = 403,
						      [ERR_TOO_LARGE] = 431,
						      [ERR_OVER_QUOTA] = 429 };
	char reason[ERROR_MESSAGE_MAX];

	text_escape(reason, sizeof(reason), why);
	dprintf(end->waiting_fd,
		"HTTP/1.1 %u Cordon: %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
		"Connection: close\r\n\r\ncordon: %s\n",
		statuses[code] ?: 502, reason, strlen("cordon: \n") + strlen(reason), reason);
	shutdown(end->waiting_fd, SHUT_WR);
	end->step = REFUSING;
	end->deadline_ms = now_ms() + REFUSAL_TIMEOUT_MS;
}

static void on_request_bytes(void *context)
{
	static uint8_t bytes[REQUEST_HEAD_MAX];
	struct end *end = context;
	struct proxy_request *request = &end->request;
	struct error err;
	ssize_t got = read(end->waiting_fd, bytes,
			   sizeof(bytes) - (end->step == REFUSING ? 0 : buffer_size(&end->head)));

	if (got == 0 || (got < 0 && errno != EAGAIN))
		end->deadline_ms = 0;
	if (got <= 0 || end->step == REFUSING)
		return;

	int parsed = buffer_append(&end->head, bytes, (size_t)got) < 0
			     ? error_no_memory(&err)
			     : request_parse(&end->head, request, &err);

	if (parsed < 0)
		refuse(end, err.code, err.message);
	if (parsed <= 0)
		return;
	end->is_plain = !request->is_connect;
	ask_core(end);
}

static void pass_refusal(struct end *end, const struct error *why)
{
	tunnel_close(&end->tunnel, NULL);
	if (why->code == ERR_DENIED)
		refusals_note(destination_format(end->request.host, end->request.port).text);
	else
		refusals_note_failure(why->message);
	if (end->is_by_name) {
		socket_reset_on_close(end->waiting_fd);
		free_end(end);
	} else {
		refuse(end, why->code, why->message);
	}
}

/* For an outward end that is not yet joined. */
static void proxy_advance(struct end *end)
{
	/* The core has its own deadlines, and always answers. */
	if (end->step == ASKING)
		return;
	if (now_ms() >= end->deadline_ms) {
		free_end(end);
		return;
	}
	poller_wake_by(end->deadline_ms);
	poller_watch(end->waiting_fd, POLLIN, on_request_bytes, end);
}

static void proxy_join(struct end *end)
{
	if (!end->is_plain && !end->is_by_name)
		dprintf(end->waiting_fd, "HTTP/1.1 200 Connected\r\n\r\n");
	tunnel_send(&end->tunnel, buffer_slice(&end->head));
	buffer_done(&end->head);
	end_join(end);
}

/* After each message for a plain end. `passed` of the unwritten bytes have been checked before. */
static void proxy_watch_reply(struct end *end, size_t passed)
{
	struct tunnel *tunnel = &end->tunnel;
	struct buffer *out = &tunnel->unwritten;
	int result =
		buffer_append(&end->head, buffer_bytes(out) + passed, buffer_size(out) - passed);

	buffer_truncate(out, passed);
	if (result == 0)
		result = reply_pass(&end->head, out);
	if (result == 0 && !tunnel->got_end && !tunnel->got_close)
		return;
	if (result < 0 || (result == 0 && buffer_append(out, buffer_bytes(&end->head),
							buffer_size(&end->head)) < 0))
		tunnel_close(tunnel, NULL);
	buffer_done(&end->head);
	end->is_plain = false;
}

static void receive_joined(struct end *end, const struct msg *msg)
{
	size_t passed = buffer_size(&end->tunnel.unwritten);
	struct error err;

	if (tunnel_receive(&end->tunnel, msg, &err) < 0)
		uplink_abandon(&err);
	if (end->is_plain)
		proxy_watch_reply(end, passed);
	/* At once, since the core's next message may give the id to another. */
	if (tunnel_is_over(&end->tunnel))
		free_end(end);
}

void tunnels_receive(const struct msg *msg)
{
	bool is_valid = msg->id < FIRST_INWARD_ID + TUNNELS_MAX;
	struct end *end = is_valid ? ends[msg->id - FIRST_OUTWARD_ID] : NULL;

	if (end && end->step != ASKING) {
		receive_joined(end, msg);
	} else if (end && msg->type == MSG_CONNECTED) {
		proxy_join(end);
	} else if (end && msg->type == MSG_CLOSE) {
		pass_refusal(end, (struct error[]){ error_of_msg(msg) });
	} else if (is_valid && !is_outward(msg->id) && msg->type == MSG_CONNECT) {
		if (!(end = add_end(msg->id, msg->connect.is_udp)))
			fatal("out of memory");
		end->port = msg->connect.port;
		connect_inward(end, AF_INET);
	} else {
		fatal("%s is out of turn", msg_name(msg->type));
	}
}

static void on_socket(void *context)
{
	tunnel_read(context);
}

static void advance(struct end *end)
{
	struct tunnel *tunnel = &end->tunnel;

	if (is_outward(tunnel->id) && end->step != JOINED) {
		proxy_advance(end);
		return;
	}
	tunnel_advance(tunnel);

	int events =
		tunnel_wants_to_read(tunnel) * POLLIN | tunnel_wants_to_write(tunnel) * POLLOUT;

	if (tunnel_is_over(tunnel)) {
		free_end(end);
	} else if (tunnel->sent_close) {
		fd_close(&end->waiting_fd);
		tunnel_release(tunnel);
	} else if (end->step != JOINED) {
		poller_watch(end->waiting_fd, POLLOUT, on_connected, end);
	} else if (events) {
		poller_watch(tunnel->fd, (short)events, on_socket, tunnel);
	}
}

void tunnels_reset_all(void)
{
	for (size_t slot = 0; count; slot++)
		if (ends[slot])
			free_end(ends[slot]);
}

void tunnels_advance(void)
{
	for (size_t slot = 0, left = count; left; slot++) {
		if (!ends[slot])
			continue;
		left--;
		advance(ends[slot]);
	}
	if (proxy >= 0 && tunnels_may_accept())
		poller_watch(proxy, POLLIN, on_client, NULL);
}
