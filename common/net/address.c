#include "common/net/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "common/base/units.h"

int address_of_socket_file(const char *path, struct address *address, struct error *err)
{
	*address = (struct address){ .local.sun_family = AF_UNIX, .size = sizeof(address->local) };
	if (*path != '/' || strlen(path) >= sizeof(address->local.sun_path))
		return error_set(err, ERR_INVALID,
				 "\"%.200s\" is not an absolute path under %zu bytes", path,
				 sizeof(address->local.sun_path));
	memcpy(address->local.sun_path, path, strlen(path));
	return 0;
}

int address_parse(const char *text, struct address *address, struct error *err)
{
	const char *path = after_prefix(text, "unix:"), *colon = strrchr(text, ':');
	char host[INET6_ADDRSTRLEN + 2];
	uint64_t port;

	if (path)
		return address_of_socket_file(path, address, err);
	*address = (struct address){ 0 };
	if (colon && quantity_parse(UNIT_COUNT, colon + 1, &port, err) == 0 && port <= UINT16_MAX) {
		int bracketed = *text == '[' && colon[-1] == ']';

		snprintf(host, sizeof(host), "%.*s", (int)(colon - text) - 2 * bracketed,
			 text + bracketed);
		if (bracketed && inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1) {
			address->v6.sin6_family = AF_INET6;
			address->v6.sin6_port = htons((uint16_t)port);
			address->size = sizeof(address->v6);
			return 0;
		}
		if (inet_pton(AF_INET, streq(host, "localhost") ? "127.0.0.1" : host,
			      &address->v4.sin_addr) == 1) {
			address->v4.sin_family = AF_INET;
			address->v4.sin_port = htons((uint16_t)port);
			address->size = sizeof(address->v4);
			return 0;
		}
	}
	return error_set(
		err, ERR_INVALID,
		"\"%.200s\" is not an address such as 127.0.0.1:7420, [::1]:7420 or unix:/path",
		text);
}

bool address_is_local(const struct address *address)
{
	if (address->any.sa_family == AF_INET)
		return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
	return address->any.sa_family == AF_UNIX || IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}
