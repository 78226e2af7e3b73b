#include "common/wire/link.h"

#include <fcntl.h>
#include <poll.h>
#include <stdalign.h>
#include <sys/socket.h>

#define FDS_AT_ONCE 64

struct link {
	struct channel channel;
	struct buffer fds_in, fds_out;
	struct event *readable, *writable;
	const struct link_handler *handler;
	void *owner;
	bool dispatching, freed;
	bool send_failed;
	struct error send_error;
	/* Until the peer has sent this back. */
	bool is_resyncing;
	struct sync_mark mark;
	struct buffer held;
};

static int next_fd(struct buffer *fds)
{
	int fd = -1;

	if (buffer_size(fds)) {
		memcpy(&fd, buffer_bytes(fds), sizeof(fd));
		buffer_consume(fds, sizeof(fd));
	}
	return fd;
}

static void destroy(struct link *link)
{
	event_release(link->readable);
	event_release(link->writable);
	loop_interrupt_closes();
	close(link->channel.in_fd);
	for (int fd; (fd = next_fd(&link->fds_in)) >= 0 || (fd = next_fd(&link->fds_out)) >= 0;)
		close(fd);
	channel_done(&link->channel);
	buffer_done(&link->fds_in);
	buffer_done(&link->fds_out);
	buffer_done(&link->held);
	free(link);
}

static void fail(struct link *link, struct error err)
{
	event_del(link->readable);
	event_del(link->writable);
	link->handler->on_failure(link->owner, &err);
}

static int fill(struct link *link, struct error *err)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(FDS_AT_ONCE * sizeof(int))];
	struct iovec room = { channel_reserve(&link->channel), CHANNEL_READ_SIZE };
	struct msghdr message = { .msg_iov = &room, .msg_iovlen = 1, .msg_control = control };

	if (buffer_size(&link->fds_in) < link->handler->fds_max * sizeof(int))
		message.msg_controllen = sizeof(control);
	if (!room.iov_base || !buffer_reserve(&link->fds_in, message.msg_controllen + 1))
		return error_no_memory(err);
	loop_interrupt_closes();

	ssize_t got = recvmsg(link->channel.in_fd, &message, MSG_CMSG_CLOEXEC);
	const struct cmsghdr *header = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;

	if (header && header->cmsg_type == SCM_RIGHTS)
		buffer_append(&link->fds_in, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
	if (got > 0 && (message.msg_flags & MSG_CTRUNC))
		return error_set(err, ERR_INVALID, "it sent a descriptor that was not taken");
	return channel_commit(&link->channel, got, err);
}

/* Returns whether the mark has come. */
static bool skip_to_mark(struct link *link)
{
	struct buffer *in = &link->channel.in;
	const uint8_t *found =
		memmem(buffer_bytes(in), buffer_size(in), &link->mark, sizeof(link->mark));

	if (!found) {
		buffer_consume(in, buffer_size(in) - MIN(buffer_size(in), sizeof(link->mark)));
		return false;
	}
	buffer_consume(in, (size_t)(found - buffer_bytes(in)) + sizeof(link->mark));
	link->is_resyncing = false;
	link_send_frames(link, buffer_slice(&link->held));
	buffer_done(&link->held);
	return true;
}

static void on_readable(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct link *link = context;
	struct error err;
	struct msg msg;
	int result = fill(link, &err);

	if (result == 0 && link->is_resyncing && !skip_to_mark(link))
		return;
	link->dispatching = true;
	while (result == 0 && !link->freed &&
	       (result = channel_receive(&link->channel, &msg, &err)) > 0)
		result = link->handler->on_message(link->owner, &msg, &err);
	link->dispatching = false;
	if (link->freed)
		destroy(link);
	else if (result < 0)
		fail(link, err);
}

/* Each batch goes with one byte, so that none can come later than its message. */
static int flush(struct link *link, struct error *err)
{
	while (buffer_size(&link->fds_out) && channel_has_output(&link->channel)) {
		size_t count = MIN(buffer_size(&link->fds_out) / sizeof(int), FDS_AT_ONCE);
		const struct slice byte = { buffer_bytes(&link->channel.out), 1 };

		if (fds_send(link->channel.out_fd, buffer_bytes(&link->fds_out), count, byte) < 0)
			return errno == EAGAIN ? 0 : error_sys(err, "write to the channel");
		buffer_consume(&link->channel.out, 1);
		while (count--)
			close(next_fd(&link->fds_out));
	}
	return channel_flush(&link->channel, err);
}

static void on_writable(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct link *link = context;
	struct error err;

	if (link->send_failed) {
		fail(link, link->send_error);
	} else if (flush(link, &err) == 0) {
		if (channel_has_output(&link->channel))
			event_add(link->writable, NULL);
	} else if (err.errnum == EPIPE || err.errnum == ECONNRESET) {
		/* The peer's last message may say why it left, so let the reading side report it.
		 */
		buffer_done(&link->channel.out);
		shutdown(link->channel.in_fd, SHUT_RD);
	} else {
		fail(link, err);
	}
}

struct link *link_new(int fd, const struct link_handler *handler, void *owner)
{
	struct link *link = calloc(1, sizeof(*link));

	if (!link) {
		close(fd);
		return NULL;
	}
	channel_init(&link->channel, fd, fd, handler->queue_max);
	link->handler = handler;
	link->owner = owner;
	link->readable = event_watch(fd, on_readable, link);
	link->writable = event_new(loop, fd, EV_WRITE, on_writable, link);
	if (!link->readable || !link->writable || fd_set_nonblocking(fd) < 0) {
		destroy(link);
		return NULL;
	}
	return link;
}

void link_free(struct link *link)
{
	if (link && link->dispatching)
		link->freed = true;
	else if (link)
		destroy(link);
}

int link_try_send(struct link *link, const struct msg *msg, struct error *err)
{
	if (link->is_resyncing)
		return msg_encode(msg, &link->held, err);
	if (!channel_has_output(&link->channel))
		event_active(link->writable, EV_WRITE, 0);
	return channel_send(&link->channel, msg, err);
}

static void note_outcome(struct link *link, int result)
{
	link->send_failed = result < 0;
	event_active(link->writable, EV_WRITE, 0);
}

void link_send(struct link *link, const struct msg *msg)
{
	if (link && !link->send_failed && link_try_send(link, msg, &link->send_error) < 0)
		note_outcome(link, -1);
}

void link_send_frames(struct link *link, struct slice frames)
{
	if (!link || link->send_failed)
		return;
	error_no_memory(&link->send_error);
	note_outcome(link, buffer_append(link->is_resyncing ? &link->held : &link->channel.out,
					 frames.bytes, frames.size));
}

void link_attach_fd(struct link *link, int fd)
{
	if (!link || link->send_failed)
		return;

	AUTO_FD int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	if (copy < 0 || buffer_append(&link->fds_out, &copy, sizeof(copy)) < 0)
		note_outcome(link, error_sys(&link->send_error, "pass a descriptor"));
	else
		fd_take(&copy);
}

int link_take_fd(struct link *link)
{
	return next_fd(&link->fds_in);
}

void link_resync(struct link *link, const char nonce[static SYNC_NONCE_SIZE])
{
	link->mark = sync_mark_of(nonce);
	link_send_frames(link, (struct slice){ (const uint8_t *)&link->mark, sizeof(link->mark) });
	link->is_resyncing = true;
}

void link_flush(struct link *link, uint64_t timeout_ms)
{
	uint64_t deadline_ms = now_ms() + timeout_ms;
	struct error peer_has_gone;

	while (link && flush(link, &peer_has_gone) == 0 && channel_has_output(&link->channel) &&
	       now_ms() < deadline_ms)
		poll(&(struct pollfd){ .fd = link->channel.out_fd, .events = POLLOUT }, 1, 100);
}
