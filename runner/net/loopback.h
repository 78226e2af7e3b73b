/* The sandbox's own loopback. */
#pragma once

#include "common/wire/message.h"

/* `type` may have SOCK_NONBLOCK, and the connection may then be under way. Sets errno. */
int loopback_connect(int family, int type, uint64_t port);

/* These take an IPv4 address in the host's order, and set errno. */
int loopback_bind(int type, uint32_t address, uint64_t port);

/* A port of 0 becomes the one that was chosen. */
int loopback_listen(uint32_t address, uint64_t *port);

/*
 * A job that is a connection to one of the sandbox's own ports, for `cordon port --forward`. It
 * runs in the job's child. Input goes to the port, and what comes from there is the output.
 */
int loopback_forward(uint64_t port, struct error *err);
