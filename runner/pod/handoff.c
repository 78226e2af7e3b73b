#include "runner/pod/handoff.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/wire/pod.h"

#define RETRY_MIN_MS 10
#define RETRY_MAX_MS 200

static struct sockaddr_un address_of(const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
	return address;
}

int handoff_listen(const char *name)
{
	struct sockaddr_un address = address_of(name);
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, 1) < 0)
		return -1;
	return fd_take(&fd);
}

int handoff_connect(const char *name, uint64_t timeout_ms)
{
	struct sockaddr_un address = address_of(name);
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	uint64_t began_ms = now_ms();
	int interval_ms = RETRY_MIN_MS;

	while (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0) {
		if (errno != ECONNREFUSED || now_ms() - began_ms >= timeout_ms)
			return -1;
		poll(NULL, 0, interval_ms);
		interval_ms = MIN(interval_ms + 1, RETRY_MAX_MS);
	}
	return fd_take(&fd);
}

static int set_timeout(int fd, uint64_t timeout_ms)
{
	const struct timeval timeout = { .tv_sec = (time_t)MAX(timeout_ms / SECOND_MS, 1) };

	return setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
}

int handoff_accept(int *listening, uint64_t deadline_ms)
{
	uint64_t now = now_ms();
	AUTO_FD int listener = fd_take(listening);
	AUTO_FD int connection = -1;

	if (set_timeout(listener, deadline_ms - MIN(now, deadline_ms)) < 0 ||
	    (connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) < 0 ||
	    set_timeout(connection, POD_TIMEOUT_MS) < 0)
		return -1;
	return fd_take(&connection);
}
