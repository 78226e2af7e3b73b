#include "supervisor/client/pass.h"

static int desk = -1;

void pass_init(int desk_fd)
{
	desk = desk_fd;
}

void pass_fetch(int connection_fd, char pass[static KEY_MAX + 1])
{
	ssize_t size = fd_send(desk, connection_fd) < 0 ? 0 : read(desk, pass, KEY_MAX);

	/* An answer that came late would be taken for the next client's. */
	if (size < 0)
		fd_close(&desk);
	pass[MAX(size, 0)] = '\0';
}
