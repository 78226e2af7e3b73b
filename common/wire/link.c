#include "common/wire/link.h"

#include <poll.h>
#include <sys/socket.h>

struct link {
	struct channel channel;
	struct event *readable, *writable;
	const struct link_handler *handler;
	void *owner;
	bool dispatching, freed;
	bool send_failed;
	struct error send_error;
};

static void destroy(struct link *link)
{
	event_release(link->readable);
	event_release(link->writable);
	close(link->channel.in_fd);
	channel_done(&link->channel);
	free(link);
}

static void fail(struct link *link, struct error err)
{
	event_del(link->readable);
	event_del(link->writable);
	link->handler->on_failure(link->owner, &err);
}

static void on_readable(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct link *link = context;
	struct error err;
	struct msg msg;
	int result = channel_fill(&link->channel, &err);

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

static void on_writable(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct link *link = context;
	struct error err;

	if (link->send_failed) {
		fail(link, link->send_error);
	} else if (channel_flush(&link->channel, &err) == 0) {
		if (channel_has_output(&link->channel))
			event_add(link->writable, NULL);
	} else if (err.errnum == EPIPE || err.errnum == ECONNRESET) {
		/* The peer's last words may say why it left, so let the reading side report it. */
		buffer_done(&link->channel.out);
		shutdown(link->channel.in_fd, SHUT_RD);
	} else {
		fail(link, err);
	}
}

struct link *link_new(struct event_base *loop, int fd, size_t queue_max,
		      const struct link_handler *handler, void *owner)
{
	struct link *link = calloc(1, sizeof(*link));

	if (!link) {
		close(fd);
		return NULL;
	}
	channel_init(&link->channel, fd, fd, queue_max);
	link->handler = handler;
	link->owner = owner;
	link->readable = event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, link);
	link->writable = event_new(loop, fd, EV_WRITE, on_writable, link);
	if (!link->readable || !link->writable || fd_set_nonblocking(fd) < 0 ||
	    event_add(link->readable, NULL) < 0) {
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
	bool was_idle = !channel_has_output(&link->channel);

	if (channel_send(&link->channel, msg, err) < 0)
		return -1;
	if (was_idle)
		event_active(link->writable, EV_WRITE, 0);
	return 0;
}

void link_send(struct link *link, const struct msg *msg)
{
	if (!link || link->send_failed || link_try_send(link, msg, &link->send_error) == 0)
		return;
	link->send_failed = true;
	event_active(link->writable, EV_WRITE, 0);
}

void link_flush(struct link *link, uint64_t timeout_ms)
{
	uint64_t deadline_ms = now_ms() + timeout_ms;
	struct error peer_has_gone;

	while (link && channel_flush(&link->channel, &peer_has_gone) == 0 &&
	       channel_has_output(&link->channel) && now_ms() < deadline_ms)
		poll(&(struct pollfd){ .fd = link->channel.out_fd, .events = POLLOUT }, 1, 100);
}

void timer_set(struct event *timer, uint64_t delay_ms)
{
	struct timeval delay = { (time_t)(delay_ms / 1000), (suseconds_t)(delay_ms % 1000 * 1000) };

	if (delay_ms >= UNLIMITED / 2)
		event_del(timer);
	else if (event_add(timer, &delay) < 0)
		event_base_loopbreak(event_get_base(timer));
}

struct event *event_watch(struct event_base *loop, int fd, event_callback_fn callback,
			  void *context)
{
	struct event *event = event_new(loop, fd, EV_READ | EV_PERSIST, callback, context);

	if (event && event_add(event, NULL) == 0)
		return event;
	event_release(event);
	return NULL;
}

void event_release(struct event *event)
{
	if (event)
		event_free(event);
}
