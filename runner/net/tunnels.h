/*
 * The runner's ends of its tunnels. An inward one leads from the host to a job's port. An outward
 * one starts at the HTTP proxy on the sandbox's loopback, or at a name's address there, and the
 * core is asked for each.
 */
#pragma once

#include "common/wire/tunnel.h"

/* Takes any message with a tunnel's id. */
void tunnels_receive(const struct msg *msg);

/* Whether a listener's next client would find room. */
bool tunnels_may_accept(void);

/* Leads the listener's next client to the host; or with NULL, to the one that it asks for. */
void tunnels_accept(int listener, const char *host, uint64_t port);

/* Once a turn. */
void tunnels_advance(void);

/* The core that had their far ends has gone. */
void tunnels_reset_all(void);

/* The proxy listens, and sets the variables that jobs inherit. */
void proxy_start(void);

/* Around a reset, which must find no socket. These do nothing if it was never started. */
void proxy_pause(void);
int proxy_resume(struct error *err);
