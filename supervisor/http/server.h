/* Runs libmicrohttpd on the libevent loop, and makes an exchange of each request. */
#pragma once

#include <event2/event.h>

#include "supervisor/http/exchange.h"

/* Called when a request's headers have arrived. */
typedef void server_router(struct exchange *exchange);

/* With `has_tls`, every listener but a Unix socket speaks it. Nobody is let in before
 * server_open(). */
int server_start(struct event_base *loop, int first_listener, size_t listener_count, bool has_tls,
		 server_router *router, struct error *err);
void server_open(void);

/* Ends the loop once the replies in hand have been read, or after a few seconds. */
void server_finish(void);

/* Has libmicrohttpd look at its connections before the loop next sleeps. */
void server_wake(void);

struct event_base *server_loop(void);
