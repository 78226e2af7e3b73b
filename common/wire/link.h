/* A channel on a Unix socket, on the loop. */
#pragma once

#include "common/wire/channel.h"
#include "common/wire/loop.h"

struct link;

struct link_handler {
	/* Returning -1 says that the peer broke the protocol, and fails the link. */
	int (*on_message)(void *owner, const struct msg *msg, struct error *err);
	/* The last call. The owner must still free the link. errnum is EPIPE for a plain close. */
	void (*on_failure)(void *owner, const struct error *err);
	size_t queue_max;
	size_t fds_max; /* that may have come ahead of their messages; any more fail the link */
};

/* Owns the socket from here on, even if it returns NULL. */
struct link *link_new(int fd, const struct link_handler *handler, void *owner);

/* Safe from within the link's own handlers, and on NULL. */
void link_free(struct link *link);

/*
 * Queues the message; what one turn of the loop queued goes out in one write. If it cannot be
 * queued the link fails, but from the loop, so no sender is re-entered. NULL takes anything.
 */
void link_send(struct link *link, const struct msg *msg);

/* The same for messages that are encoded already. */
void link_send_frames(struct link *link, struct slice frames);

/* For a message made from a client's request, which may not fit. The link is left unharmed. */
int link_try_send(struct link *link, const struct msg *msg, struct error *err);

/* Sends a copy of the descriptor with the next message, whose handler takes it. -1 if none came. */
void link_attach_fd(struct link *link, int fd);
int link_take_fd(struct link *link);

/* For a runner's stream that another process has used: see channel.h. Messages wait meanwhile. */
void link_resync(struct link *link, const char nonce[static SYNC_NONCE_SIZE]);

/* For after the loop: blocks until what is queued has been written, or for `timeout_ms`. */
void link_flush(struct link *link, uint64_t timeout_ms);
