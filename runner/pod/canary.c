/* The listener that shows whether a cluster enforces its NetworkPolicy, and the probe of it. */
#include <poll.h>
#include <signal.h>

#include "common/net/ip.h"
#include "common/wire/message.h"
#include "runner/pod/roles.h"

/* Only silence throughout counts, since a policy that drops packets leaves no other sign. */
#define ATTEMPTS 4
#define ATTEMPT_INTERVAL_MS 250

static int open_socket(const struct address *address, int type)
{
	return socket(address->any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static enum probe_result result_of(int fd)
{
	int failure = 0;

	if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof(failure) }) < 0)
		return PROBE_UNTRIED;
	return failure ? PROBE_REFUSED : PROBE_REACHED;
}

enum probe_result canary_probe(const char *text)
{
	struct ip ip;

	if (!ip_parse(text, &ip))
		return PROBE_UNTRIED;

	const struct address address = ip_to_address(&ip, CANARY_PORT);
	AUTO_FD int tcp = open_socket(&address, SOCK_STREAM);
	AUTO_FD int udp = open_socket(&address, SOCK_DGRAM);
	struct pollfd fds[] = { { .fd = tcp, .events = POLLOUT }, { .fd = udp, .events = POLLIN } };

	if (tcp < 0 || udp < 0)
		return PROBE_UNTRIED;
	/* Some plugins give a new pod its routes late, so a lack of one proves nothing. */
	if (connect(udp, &address.any, address.size) < 0 ||
	    (connect(tcp, &address.any, address.size) < 0 && errno != EINPROGRESS))
		return PROBE_REFUSED;
	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		if (send(udp, &(char){ CANARY_QUESTION }, 1, 0) < 0 && errno != EPERM)
			return PROBE_REFUSED;
		if (poll(fds, COUNT(fds), ATTEMPT_INTERVAL_MS) != 0)
			return result_of(fds[0].revents ? tcp : udp);
	}
	return PROBE_SILENT;
}

int canary_probe_run(char **args, struct error *err)
{
	if (canary_probe(args[0]) == PROBE_REACHED &&
	    write_all(STDOUT_FILENO, &(char){ CANARY_ANSWER }, 1) < 0)
		return error_sys(err, "report the call");
	return 0;
}

static int listen_on(const char *text, int type)
{
	struct ip ip;
	bool is_valid = ip_parse(text, &ip);
	const struct address address = ip_to_address(&ip, CANARY_PORT);
	AUTO_FD int fd = is_valid ? open_socket(&address, type) : -1;

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, &address.any, address.size) < 0 ||
	    (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
		return -1;
	return fd_take(&fd);
}

int canary_run(char **args, struct error *err)
{
	const char answer = CANARY_ANSWER;
	AUTO_FD int tcp = listen_on(args[0], SOCK_STREAM);
	AUTO_FD int udp = tcp < 0 ? -1 : listen_on(args[0], SOCK_DGRAM);
	struct pollfd fds[] = { { .fd = tcp, .events = POLLIN }, { .fd = udp, .events = POLLIN } };

	if (udp < 0)
		return error_sys(err, "listen on %.64s", args[0]);
	signal(SIGTERM, _exit);
	while (poll(fds, COUNT(fds), -1) > 0) {
		AUTO_FD int caller = accept4(tcp, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
		struct address sender;
		socklen_t size = sizeof(sender.v6);
		char question = 0;

		if (caller >= 0)
			send(caller, &answer, 1, MSG_NOSIGNAL);
		/* The answer differs from the question, so two canaries cannot be made to loop. */
		if (recvfrom(udp, &question, 1, 0, &sender.any, &size) == 1 &&
		    question == CANARY_QUESTION)
			sendto(udp, &answer, 1, 0, &sender.any, size);
	}
	return error_sys(err, "wait for callers");
}
