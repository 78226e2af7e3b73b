#include "runner/net/proxy.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "runner/net/heads.h"
#include "runner/net/loopback.h"
#include "runner/poller.h"
#include "runner/uplink.h"

#define HEAD_TIMEOUT_MS (30 * SECOND_MS)

/* Closing on unread bytes would destroy a refusal, so the client gets this long to leave. */
#define REFUSAL_TIMEOUT_MS (2 * SECOND_MS)

#define ACCEPT_PAUSE_MS 20

static int listener = -1;
static uint64_t port, paused_until_ms;

int proxy_start(bool serves_containers, struct error *err)
{
	static const char *const proxies[] = { "http_proxy", "https_proxy", "HTTP_PROXY",
					       "HTTPS_PROXY" };
	static const char own[] = "localhost,127.0.0.1,::1";
	char url[32];
	int failed = 0;

	port = serves_containers ? SANDBOX_DOCKER_PROXY_PORT : 0;
	if ((listener = loopback_listen(&port, serves_containers)) < 0)
		return error_sys(err, "start the proxy");
	snprintf(url, sizeof(url), "http://127.0.0.1:%" PRIu64, port);
	for (size_t i = 0; i < COUNT(proxies); i++)
		failed |= setenv(proxies[i], url, 1);
	return failed | setenv("no_proxy", own, 1) | setenv("NO_PROXY", own, 1)
		       ? error_no_memory(err)
		       : 0;
}

void proxy_pause(void)
{
	fd_close(&listener);
}

int proxy_resume(struct error *err)
{
	return port && (listener = loopback_listen(&port, false)) < 0
		       ? error_sys(err, "start the proxy")
		       : 0;
}

static void on_client(void *context UNUSED)
{
	int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct end *end = fd < 0 ? NULL : tunnels_add_outward(fd);

	if (end)
		end->deadline_ms = now_ms() + HEAD_TIMEOUT_MS;
	else
		paused_until_ms = now_ms() + ACCEPT_PAUSE_MS;
}

void proxy_watch(void)
{
	if (listener < 0 || !tunnels_have_room_outward())
		return;
	if (now_ms() < paused_until_ms)
		poller_wake_by(paused_until_ms);
	else
		poller_watch(listener, POLLIN, on_client, NULL);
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
	struct proxy_request request = { 0 };
	struct error err;
	ssize_t got = read(end->waiting_fd, bytes,
			   sizeof(bytes) - (end->step == REFUSING ? 0 : buffer_size(&end->head)));

	if (got == 0 || (got < 0 && errno != EAGAIN))
		end->deadline_ms = 0;
	if (got <= 0 || end->step == REFUSING)
		return;

	int parsed = buffer_append(&end->head, bytes, (size_t)got) < 0
			     ? error_no_memory(&err)
			     : request_parse(&end->head, &request, &err);

	if (parsed < 0)
		refuse(end, err.code, err.message);
	if (parsed <= 0)
		return;
	end->step = ASKING;
	end->is_plain = !request.is_connect;
	uplink_send(&(struct msg){ .type = MSG_CONNECT,
				   .id = end->tunnel.id,
				   .connect = { request.host, request.port } });
}

bool proxy_advance(struct end *end)
{
	/* The broker has its own deadlines, and always answers. */
	if (end->step == ASKING)
		return true;
	if (now_ms() >= end->deadline_ms)
		return false;
	poller_wake_by(end->deadline_ms);
	poller_watch(end->waiting_fd, POLLIN, on_request_bytes, end);
	return true;
}

int proxy_take_answer(struct end *end, const struct msg *msg, struct error *err)
{
	if (msg->type == MSG_CLOSE) {
		tunnel_close(&end->tunnel, NULL);
		refuse(end, (enum error_code)msg->error.code, msg->error.message);
		return 0;
	}
	if (msg->type != MSG_CONNECTED)
		return error_set(err, ERR_INVALID, "%s is out of turn", msg_name(msg->type));
	if (!end->is_plain)
		dprintf(end->waiting_fd, "HTTP/1.1 200 Connected\r\n\r\n");
	tunnel_send(&end->tunnel, buffer_slice(&end->head));
	buffer_done(&end->head);
	end_join(end);
	return 0;
}

void proxy_watch_reply(struct end *end, size_t passed)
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
