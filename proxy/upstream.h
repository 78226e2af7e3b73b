/*
 * Asks a company's proxy for a connection. It is always CONNECT, for plain HTTP too: with a request
 * passed on as it is, the job would be the one to name the host.
 */
#pragma once

#include "common/net/egress.h"

struct upstream_reply {
	char text[2048];
	size_t size;
};

int upstream_ask(int fd, const struct egress_proxy *proxy, const char *host, uint64_t port,
		 struct error *err);

/* Reads no further than the reply's end. 1 once the proxy has agreed; 0 while more is to come. */
int upstream_read(int fd, struct upstream_reply *reply, struct error *err);
