#include "broker/launch/docker/door.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

int door_open(const char *directory, struct error *err)
{
	AUTO_FD int dir = open(directory, O_PATH | O_CLOEXEC);
	AUTO_FD int door = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	/*
	 * By way of the descriptor, since a socket's path is short and the directory's may
	 * be long.
	 */
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" DOOR_NAME, dir);
	if (dir < 0 || door < 0 || bind(door, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    chmod(address.sun_path, 0666) < 0 || listen(door, 8) < 0)
		return error_sys(err, "make a socket in %s", directory);
	return fd_take(&door);
}

/* Any local user can knock. One with the sandbox's uid could signal its processes anyway. */
bool door_answer(int door, uint64_t uid, int stream)
{
	AUTO_FD int visitor = accept4(door, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (visitor < 0 || getsockopt(visitor, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
	    peer.uid != uid)
		return false;
	return fd_send(visitor, stream) == 0;
}
