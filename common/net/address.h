/* Where a server listens: "HOST:PORT", "[IPV6]:PORT" or "unix:PATH". No name is looked up. */
#pragma once

#include <netinet/in.h>
#include <sys/un.h>

#include "common/base/error.h"

struct address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
		struct sockaddr_un local;
	};
	socklen_t size;
};

int address_parse(const char *text, struct address *address, struct error *err);
int address_of_socket_file(const char *path, struct address *address, struct error *err);

/* Whether only this machine can reach it. */
bool address_is_local(const struct address *address);
