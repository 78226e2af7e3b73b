/*
 * One end of a connection that travels on a runner's channel: a socket on one side, messages on the
 * other. The core and the runner each have an end, and neither end trusts the other.
 *
 * CONNECT opens a tunnel. DATA and CREDIT go both ways, and END_INPUT is a half-close. Each end
 * sends CLOSE once, as its last word, and the id is free when both have. A CLOSE with no END_INPUT
 * before it is a reset.
 */
#pragma once

#include <netinet/in.h>

#include "common/wire/message.h"
#include "common/wire/window.h"

struct tunnel {
	uint64_t id;
	void (*send)(struct tunnel *tunnel, const struct msg *msg);
	int fd;      /* non-blocking, and its owner's to close; -1 while there is none */
	bool is_udp; /* each DATA is one datagram, after a byte that lets it be empty */
	struct sockaddr_in peer; /* set if the socket is shared, in which case its owner reads it */

	struct window sent, received;
	struct buffer unwritten;
	bool sent_end, got_end, sent_close, got_close;
	bool cannot_write, was_reset;
};

void tunnel_init(struct tunnel *tunnel, uint64_t id, bool is_udp,
		 void (*send)(struct tunnel *tunnel, const struct msg *msg));

/* Takes DATA, CREDIT, END_INPUT and CLOSE. -1 if the far end broke the protocol. */
int tunnel_receive(struct tunnel *tunnel, const struct msg *msg, struct error *err);

bool tunnel_wants_to_read(const struct tunnel *tunnel);
bool tunnel_wants_to_write(const struct tunnel *tunnel);
void tunnel_read(struct tunnel *tunnel);

/* Writes what the socket takes, and closes the tunnel when it is over. For after any other call. */
void tunnel_advance(struct tunnel *tunnel);

/* Sends bytes as if they had been read. False, with nothing sent, if the window has no room. */
bool tunnel_send(struct tunnel *tunnel, struct slice bytes);

/* Sends CLOSE, unless that is done. `why` may be NULL. The socket is then of no more use. */
void tunnel_close(struct tunnel *tunnel, const struct error *why);

/* Closes the socket; with a reset, unless all that the far end had to say was written. */
void tunnel_release(struct tunnel *tunnel);

static inline bool tunnel_is_over(const struct tunnel *tunnel)
{
	return tunnel->sent_close && tunnel->got_close;
}
