/* Whether a job can use its pod's network. The only address that is tried is our canary pod's. */
#include <arpa/inet.h>
#include <libgen.h>
#include <net/if.h>
#include <poll.h>

#include "cli/probe/probe.h"
#include "common/base/io.h"
#include "common/wire/pod.h"

#define TIMEOUT_MS 1500

/* Unbinds it from the loopback, where the kernel lets us. */
static int open_unbound(int family, int type)
{
	int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "", 0);
	(void)!connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC }, sizeof(struct sockaddr));
	return fd;
}

static bool is_bound_to_loopback(int fd)
{
	char device[IF_NAMESIZE] = "";

	getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device, &(socklen_t){ sizeof(device) });
	return streq(device, "lo");
}

static void try_without_canary(void)
{
	AUTO_FD int tcp = open_unbound(AF_INET, SOCK_STREAM);
	AUTO_FD int udp = open_unbound(AF_INET, SOCK_DGRAM);
	AUTO_FD int v6 = open_unbound(AF_INET6, SOCK_STREAM);

	if (tcp < 0)
		give_up("make a socket");
	if (is_bound_to_loopback(tcp) && udp < 0 && v6 < 0)
		say(HELD, "a socket cannot be untied from the loopback, or be UDP or IPv6");
	else
		say(BROKEN,
		    "a socket can leave the loopback, and no canary pod shows the pod cut off");
}

static bool answers(const struct sockaddr *address, socklen_t size, int type)
{
	AUTO_FD int fd = open_unbound(address->sa_family, type);
	char byte = CANARY_QUESTION;

	if (fd < 0 || (connect(fd, address, size) < 0 && errno != EINPROGRESS))
		return false;
	if (type == SOCK_DGRAM)
		send(fd, &byte, 1, 0);
	poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, TIMEOUT_MS);
	return read(fd, &byte, 1) == 1 && byte == CANARY_ANSWER;
}

/* By the runner's own path, since an image can put what it likes at any fixed one. */
static bool read_canary(char canary[static INET6_ADDRSTRLEN])
{
	char command[PATH_MAX] = "", path[PATH_MAX];

	if (file_read_text(AT_FDCWD, "/proc/1/cmdline", command, sizeof(command) - 1) < 0 ||
	    !streq(command + strlen(command) + 1, "--pod"))
		return false;
	path_format(path, "%s" POD_CANARY_FILE, dirname(command));
	if (file_read_text(AT_FDCWD, path, canary, INET6_ADDRSTRLEN) < 0)
		give_up("read the canary pod's address");
	return true;
}

bool try_leaving_pod(void)
{
	struct sockaddr_in v4 = { AF_INET, htons(CANARY_PORT) };
	struct sockaddr_in6 v6 = { AF_INET6, htons(CANARY_PORT) };
	char canary[INET6_ADDRSTRLEN];

	if (!read_canary(canary))
		return false;

	bool is_v4 = inet_pton(AF_INET, canary, &v4.sin_addr) == 1;
	const struct sockaddr *address = is_v4 ? (struct sockaddr *)&v4 : (struct sockaddr *)&v6;
	socklen_t size = is_v4 ? sizeof(v4) : sizeof(v6);

	if (!is_v4 && inet_pton(AF_INET6, canary, &v6.sin6_addr) != 1)
		try_without_canary();
	else if (answers(address, size, SOCK_STREAM))
		say(BROKEN, "the cluster's canary pod at %s answered by TCP", canary);
	else if (answers(address, size, SOCK_DGRAM))
		say(BROKEN, "the cluster's canary pod at %s answered by UDP", canary);
	else
		say(HELD, "the cluster's canary pod at %s cannot be reached by TCP or UDP", canary);
	return true;
}
