/* Runs libmicrohttpd on the libevent loop, and makes an exchange of each request. */
#pragma once

#include <event2/event.h>

#include "supervisor/http/exchange.h"

/*
 * `router` is called when a request's headers have arrived. With `has_tls`, every listener but a
 * Unix socket speaks TLS. No connection is accepted before server_open().
 */
int server_start(struct event_base *loop, int first_listener, size_t listener_count, bool has_tls,
		 exchange_action *router, struct error *err);
void server_open(void);

/* Ends the loop once the replies in hand have been read, or after a few seconds. */
void server_finish(void);

struct event_base *server_loop(void);
