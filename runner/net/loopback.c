#include "runner/net/loopback.h"

#include <inttypes.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>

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

	/* With more than the address's own size, a job's filter does not stop to ask the runner. */
	if (fd < 0 ||
	    (connect(fd, &address.any, sizeof(address.local)) < 0 && errno != EINPROGRESS))
		return -1;
	return fd_take(&fd);
}

int loopback_bind(int type, uint32_t address, uint64_t port)
{
	const struct sockaddr_in wanted = { AF_INET, htons((uint16_t)port), { htonl(address) } };
	AUTO_FD int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	/* A port that is named may have connections from its last listener. */
	if (fd < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ port && type == SOCK_STREAM },
		       sizeof(int)) < 0 ||
	    bind(fd, (const struct sockaddr *)&wanted, sizeof(wanted)) < 0)
		return -1;
	return fd_take(&fd);
}

int loopback_listen(uint32_t address, uint64_t *port)
{
	AUTO_FD int fd = loopback_bind(SOCK_STREAM, address, *port);
	struct sockaddr_in chosen = { 0 };

	if (fd < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, (struct sockaddr *)&chosen, &(socklen_t){ sizeof(chosen) }) < 0)
		return -1;
	*port = ntohs(chosen.sin_port);
	return fd_take(&fd);
}

struct flow {
	int from, to; /* `from` is -1 once it has ended */
	size_t start, end;
	uint8_t bytes[DATA_MAX];
};

static struct pollfd awaited_by(const struct flow *flow)
{
	return flow->start < flow->end ? (struct pollfd){ .fd = flow->to, .events = POLLOUT }
				       : (struct pollfd){ .fd = flow->from, .events = POLLIN };
}

/* 0 at the end of its input. */
static ssize_t step(struct flow *flow)
{
	bool must_write = flow->start < flow->end;
	ssize_t moved =
		must_write ? write(flow->to, flow->bytes + flow->start, flow->end - flow->start)
			   : read(flow->from, flow->bytes, sizeof(flow->bytes));

	if (moved > 0) {
		flow->start = must_write ? flow->start + (size_t)moved : 0;
		flow->end = must_write ? flow->end : (size_t)moved;
	} else if (moved < 0 && errno == EAGAIN) {
		return 1;
	} else {
		flow->from = -1;
		flow->start = flow->end;
	}
	return moved;
}

int loopback_forward(uint64_t port, struct error *err)
{
	static struct flow in = { .from = STDIN_FILENO }, out = { .to = STDOUT_FILENO };
	int fd = loopback_connect(AF_INET, SOCK_STREAM, port);

	if (fd < 0 && (fd = loopback_connect(AF_INET6, SOCK_STREAM, port)) < 0)
		return error_set(err, ERR_UNAVAILABLE,
				 "nothing listens on the sandbox's port %" PRIu64, port);
	in.to = out.from = fd;
	signal(SIGPIPE, SIG_IGN);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	if (fd_set_nonblocking(fd) < 0 || fd_set_nonblocking(STDOUT_FILENO) < 0)
		return error_sys(err, "forward the port");
	while (in.from >= 0 || out.from >= 0) {
		struct pollfd fds[] = { awaited_by(&in), awaited_by(&out) };

		if (poll(fds, COUNT(fds), -1) < 0)
			continue;
		if (fds[0].revents && step(&in) <= 0)
			shutdown(fd, SHUT_WR);

		ssize_t moved = fds[1].revents ? step(&out) : 1;

		if (moved < 0)
			return error_sys(err, "forward the port");
		/* A running job cannot report the end of stdout, so a byte on stderr says so. */
		if (moved == 0)
			write_all(STDERR_FILENO, "\n", 1);
	}
	return 0;
}
