#include "broker/monitor/ports.h"

#include <inttypes.h>

#include "broker/monitor/monitor.h"

/* How many ports are tried, so that a full range does not hold up the loop. */
#define TRIES_MAX 1024

/* SO_REUSEADDR lets TCP past an old connection, but would let UDP share it with another socket. */
static int listen_at(uint64_t number, bool is_udp)
{
	const struct sockaddr_in address = { AF_INET,
					     htons((uint16_t)number),
					     { htonl(INADDR_LOOPBACK) } };
	AUTO_FD int fd = socket(
		AF_INET, (is_udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ !is_udp }, sizeof(int)) < 0 ||
	    bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    (!is_udp && listen(fd, SOMAXCONN) < 0))
		return -1;
	return fd_take(&fd);
}

/* The wanted port, or else the next free one in the range. */
static int open_port(struct msg *published, struct port_range range, struct error *err)
{
	uint64_t *number = &published->port.host_port, wanted = *number ?: published->port.port;
	uint64_t size = range.last - range.first + 1;
	uint64_t start = port_range_has(range, wanted) ? wanted - range.first : 0;
	int fd = -1;

	errno = EADDRINUSE;
	for (uint64_t i = 0; range.first && i < MIN(size, TRIES_MAX) && errno == EADDRINUSE; i++) {
		*number = range.first + (start + i) % size;
		if ((published->port.is_udp || !policy_reserves_port(policy, *number)) &&
		    (fd = listen_at(*number, published->port.is_udp)) >= 0)
			return fd;
	}
	if (errno != EADDRINUSE)
		return error_sys(err, "listen on 127.0.0.1:%" PRIu64, *number);
	return error_set(err, ERR_CONFLICT, "ports: none is free in %" PRIu64 "-%" PRIu64,
			 range.first, range.last);
}

int ports_add(struct ports *ports, const struct msg *published, struct error *err)
{
	struct port *port = calloc(1, sizeof(*port));

	if (port && msg_copy(published, &port->arena, &port->published, err) == 0) {
		LIST_INSERT_HEAD(ports, port, entry);
		return 0;
	}
	if (port)
		arena_done(&port->arena);
	free(port);
	close((int)published->port.fd);
	return error_no_memory(err);
}

static bool is_named_by(const struct port *port, const struct msg *request)
{
	return port->published.port.port == request->port.port &&
	       port->published.port.is_udp == request->port.is_udp;
}

void port_tell_core(const struct msg *published, uint64_t id)
{
	link_attach_fd(core, (int)published->port.fd);
	monitor_answer(id, *published);
}

int ports_publish(struct ports *ports, struct port_range range, const struct msg *request,
		  struct error *err)
{
	struct msg published = *request;
	struct port *port;
	size_t count = 0;
	int fd;

	for (port = LIST_FIRST(ports); port && !is_named_by(port, request);
	     port = LIST_NEXT(port, entry))
		count++;
	if (!port && count == PORTS_MAX)
		return error_set(err, ERR_OVER_QUOTA, "the sandbox has its limit of %d ports",
				 PORTS_MAX);
	if (!port) {
		if ((fd = open_port(&published, range, err)) < 0)
			return -1;
		published.type = MSG_PUBLISHED;
		published.port.fd = fd_inherit(fd);
		if (ports_add(ports, &published, err) < 0)
			return -1;
	}
	port_tell_core(port ? &port->published : &published, request->id);
	return 0;
}

void ports_withdraw(struct ports *ports, const struct msg *request)
{
	for (struct port *port = LIST_FIRST(ports), *next; port; port = next) {
		next = LIST_NEXT(port, entry);
		if (request && !is_named_by(port, request))
			continue;
		LIST_REMOVE(port, entry);
		close((int)port->published.port.fd);
		arena_done(&port->arena);
		free(port);
	}
}
