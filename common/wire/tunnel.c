#include "common/wire/tunnel.h"

#include <sys/socket.h>

#include "common/base/io.h"

void tunnel_init(struct tunnel *tunnel, uint64_t id, bool is_udp,
		 void (*send)(struct tunnel *tunnel, const struct msg *msg))
{
	*tunnel = (struct tunnel){ .id = id,
				   .send = send,
				   .fd = -1,
				   .is_udp = is_udp,
				   .sent.is_narrow = true,
				   .received.is_narrow = true };
}

static void say(struct tunnel *tunnel, struct msg msg)
{
	msg.id = tunnel->id;
	if (!tunnel->sent_close)
		tunnel->send(tunnel, &msg);
}

void tunnel_close(struct tunnel *tunnel, const struct error *why)
{
	struct msg msg = why ? msg_of_error(0, why) : (struct msg){ 0 };

	msg.type = MSG_CLOSE;
	say(tunnel, msg);
	tunnel->sent_close = true;
}

static bool shares_socket(const struct tunnel *tunnel)
{
	return tunnel->peer.sin_family;
}

void tunnel_release(struct tunnel *tunnel)
{
	if (shares_socket(tunnel))
		tunnel->fd = -1;
	if (tunnel->fd >= 0 && (!tunnel->got_end || buffer_size(&tunnel->unwritten)))
		socket_reset_on_close(tunnel->fd);
	fd_close(&tunnel->fd);
	buffer_done(&tunnel->unwritten);
}

static void take_data(struct tunnel *tunnel, struct slice bytes)
{
	if (tunnel->sent_close || tunnel->cannot_write)
		return;
	/* A datagram that does not fit is lost, as on any network. */
	if (tunnel->is_udp)
		sendto(tunnel->fd, bytes.bytes + 1, bytes.size - 1, 0,
		       shares_socket(tunnel) ? (const struct sockaddr *)&tunnel->peer : NULL,
		       shares_socket(tunnel) ? sizeof(tunnel->peer) : 0);
	else if (buffer_append(&tunnel->unwritten, bytes.bytes, bytes.size) < 0)
		tunnel_close(tunnel, NULL);
}

int tunnel_receive(struct tunnel *tunnel, const struct msg *msg, struct error *err)
{
	bool is_open = !tunnel->got_close, may_say_more = is_open && !tunnel->got_end;

	if (msg->type == MSG_DATA && may_say_more &&
	    window_spend(&tunnel->received, msg->data.bytes.size))
		take_data(tunnel, msg->data.bytes);
	else if (msg->type == MSG_END_INPUT && may_say_more && !tunnel->is_udp)
		tunnel->got_end = true;
	else if (msg->type == MSG_CLOSE && is_open)
		tunnel->got_close = true;
	else if (msg->type != MSG_CREDIT || !is_open || !window_refill(&tunnel->sent, msg->credit))
		return error_set(err, ERR_INVALID, "its %s does not fit the tunnel",
				 msg_name(msg->type));
	return 0;
}

bool tunnel_send(struct tunnel *tunnel, struct slice bytes)
{
	if (tunnel->got_close || !window_spend(&tunnel->sent, bytes.size))
		return false;
	say(tunnel, (struct msg){ .type = MSG_DATA, .data = { STREAM_STDIN, bytes } });
	return true;
}

bool tunnel_wants_to_read(const struct tunnel *tunnel)
{
	/* A datagram cannot be read in parts, so it waits in the kernel until any would fit. */
	return tunnel->fd >= 0 && !shares_socket(tunnel) && !tunnel->sent_end &&
	       !tunnel->sent_close && !tunnel->got_close &&
	       window_room(&tunnel->sent) >= (tunnel->is_udp ? DATA_MAX : 1);
}

bool tunnel_wants_to_write(const struct tunnel *tunnel)
{
	return tunnel->fd >= 0 && !tunnel->sent_close && buffer_size(&tunnel->unwritten);
}

void tunnel_read(struct tunnel *tunnel)
{
	static uint8_t bytes[DATA_MAX];
	size_t lead = tunnel->is_udp;

	if (!tunnel_wants_to_read(tunnel))
		return;

	ssize_t got = read(tunnel->fd, bytes + lead, window_room(&tunnel->sent) - lead);

	if (got > 0 || (got == 0 && tunnel->is_udp)) {
		if (lead)
			*bytes = 0;
		tunnel_send(tunnel, (struct slice){ bytes, lead + (size_t)got });
	} else if (got == 0 && !tunnel->was_reset) {
		say(tunnel, (struct msg){ .type = MSG_END_INPUT });
		tunnel->sent_end = true;
	} else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
		tunnel_close(tunnel, NULL);
	}
}

static void write_some(struct tunnel *tunnel)
{
	struct buffer *unwritten = &tunnel->unwritten;
	ssize_t written = write(tunnel->fd, buffer_bytes(unwritten), buffer_size(unwritten));

	if (written >= 0) {
		buffer_consume(unwritten, (size_t)written);
	} else if (errno != EAGAIN && errno != EINTR) {
		/* A server may answer and hang up before it has read all, so reading goes on. */
		tunnel->cannot_write = true;
		/* The kernel reports it only once, and the read would take it for a clean end. */
		tunnel->was_reset = errno == ECONNRESET;
		buffer_done(unwritten);
	}
}

void tunnel_advance(struct tunnel *tunnel)
{
	if (tunnel_wants_to_write(tunnel))
		write_some(tunnel);
	if (tunnel->sent_close || (tunnel->fd < 0 && !tunnel->got_close) ||
	    tunnel_wants_to_write(tunnel))
		return;

	uint64_t credit = window_collect(&tunnel->received);

	if (credit)
		say(tunnel, (struct msg){ .type = MSG_CREDIT, .credit = credit });
	if (tunnel->got_end && !tunnel->cannot_write) {
		shutdown(tunnel->fd, SHUT_WR);
		tunnel->cannot_write = true;
	}
	if (tunnel->got_close || (tunnel->sent_end && tunnel->cannot_write))
		tunnel_close(tunnel, NULL);
}
