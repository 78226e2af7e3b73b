/* A channel on a libevent loop, for the broker and the supervisor. */
#pragma once

#include <event2/event.h>

#include "common/wire/channel.h"

struct link;

struct link_handler {
	/* Returning -1 says that the peer broke the protocol, and fails the link. */
	int (*on_message)(void *owner, const struct msg *msg, struct error *err);
	/* The last call. The owner must still free the link. errnum is EPIPE for a plain close. */
	void (*on_failure)(void *owner, const struct error *err);
};

/* Owns the socket from here on, even if it returns NULL. */
struct link *link_new(struct event_base *loop, int fd, size_t queue_max,
		      const struct link_handler *handler, void *owner);

/* Safe from within the link's own handlers, and on NULL. */
void link_free(struct link *link);

/*
 * Queues the message; what one turn of the loop queued goes out in one write. If it cannot be
 * queued the link fails, but from the loop, so no sender is re-entered. NULL takes anything.
 */
void link_send(struct link *link, const struct msg *msg);

/* For a message made from a client's request, which may not fit. The link is left unharmed. */
int link_try_send(struct link *link, const struct msg *msg, struct error *err);

/* For after the loop: blocks until what is queued has been written, or for `timeout_ms`. */
void link_flush(struct link *link, uint64_t timeout_ms);

/*
 * Starts, moves or, with UNLIMITED, stops a timer. With no memory for that it breaks the loop,
 * since the process would go on with a deadline that nothing keeps.
 */
void timer_set(struct event *timer, uint64_t delay_ms);

/* Calls back whenever the descriptor is readable. NULL on failure. */
struct event *event_watch(struct event_base *loop, int fd, event_callback_fn callback,
			  void *context);

/* As event_free(), but takes NULL. */
void event_release(struct event *event);
