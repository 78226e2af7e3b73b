#include "runner/net/loopback.h"

#include "common/net/ip.h"

static struct address address_at(const char *text, uint64_t port)
{
	struct ip ip;

	ip_parse(text, &ip);
	return ip_to_address(&ip, port);
}

int loopback_connect(int family, int type, uint64_t port)
{
	const struct address address = address_at(family == AF_INET ? "127.0.0.1" : "::1", port);
	AUTO_FD int fd = socket(family, type | SOCK_CLOEXEC, 0);

	if (fd < 0 || (connect(fd, &address.any, address.size) < 0 && errno != EINPROGRESS))
		return -1;
	return fd_take(&fd);
}

int loopback_listen(uint64_t *port, bool on_bridges_too)
{
	struct address address = address_at(on_bridges_too ? "0.0.0.0" : "127.0.0.1", *port);
	AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, &address.any, address.size) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, &address.any, &address.size) < 0)
		return -1;
	*port = ntohs(address.v4.sin_port);
	return fd_take(&fd);
}
