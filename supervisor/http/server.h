/* Runs libmicrohttpd on the libevent loop, and makes an exchange of each request. */
#pragma once

#include "supervisor/http/exchange.h"

/*
 * `router` is called when a request's headers have arrived. With `has_tls`, every listener but a
 * Unix socket speaks TLS. No connection is accepted before server_open().
 */
int server_start(int first_listener, size_t listener_count, bool has_tls, exchange_action *router,
		 struct error *err);
void server_open(void);

/* Fails what is unanswered. It is finished once the replies have been read, or in a few seconds. */
void server_finish(void);
bool server_is_finished(void);

/* Of the first listener that has one; or 0. */
uint64_t server_tcp_port(void);
bool server_has_tls(void);
