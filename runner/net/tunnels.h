/*
 * The runner's ends of its tunnels. An inward one leads from the host to a job's port. An outward
 * one starts at the HTTP proxy on the sandbox's loopback, which asks the core for each host.
 */
#pragma once

#include "common/wire/tunnel.h"

/* Takes any message with a tunnel's id. */
void tunnels_receive(const struct msg *msg);

/* Once a turn. */
void tunnels_advance(void);

/* The core that had their far ends has gone. */
void tunnels_reset_all(void);

/* The proxy listens, and sets the variables that jobs inherit. */
void proxy_start(void);

/* Around a reset, which must find no socket. These do nothing if it was never started. */
void proxy_pause(void);
int proxy_resume(struct error *err);
