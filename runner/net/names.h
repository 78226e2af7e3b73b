/*
 * Lets a program that knows nothing of proxies reach a host. Each name that the core allows gets an
 * address on the loopback, and a connection to that address becomes a tunnel to the name.
 *
 * No socket can take every port of an address, and one on the port that is wanted would keep a job
 * from serving on that port itself. So a listener has any port, and delegate.c sends each connect()
 * there. Only where that cannot be done does the runner listen on the allowed ports themselves.
 */
#pragma once

#include <netinet/in.h>

#include "common/wire/message.h"

/* `ports` is as in the message ALLOWED. Returns the name's address, or 0. */
in_addr_t names_add(const char *host, struct slice ports);

bool names_are_in_use(void);

/*
 * For a job's connect(). Returns 1 if it has changed the address, 0 if that is none of ours, and -1
 * with errno if the call must fail.
 */
int names_redirect(in_addr_t *address, in_port_t *port);

/* For a connect() that cannot be redirected; or with UNLIMITED, for all that are to come. */
void names_listen_directly(uint64_t for_ms);

void names_watch(void);
void names_forget(void);
