/* The sandbox's own loopback. */
#pragma once

#include "common/wire/message.h"

/* `type` may have SOCK_NONBLOCK, and the connection may then be under way. Sets errno. */
int loopback_connect(int family, int type, uint64_t port);

/* On 127.0.0.1. A port of 0 becomes the one that was chosen. Sets errno. */
int loopback_listen(uint64_t *port, bool on_bridges_too);

/*
 * A job that is a connection to one of the sandbox's own ports, for `cordon port --forward`. It
 * runs in the job's child. Input goes to the port, and what comes from there is the output.
 */
int loopback_forward(uint64_t port, struct error *err);
