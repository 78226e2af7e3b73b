/* Refuses requests from web pages that the user has not allowed, and oversized headers. */
#pragma once

#include "supervisor/http/exchange.h"

/* If false, the request has been answered. */
bool guard_admit(struct exchange *exchange);

/*
 * Likewise, for a route that is not public. A page's image, frame or link names no Origin, and
 * could otherwise start a sandbox or show a file.
 */
bool guard_admit_caller(struct exchange *exchange);

/* A sandbox can serve pages at this TCP port of the loopback. */
void guard_distrust_port(uint64_t port);
void guard_distrust_ports(struct slice bitmap);
