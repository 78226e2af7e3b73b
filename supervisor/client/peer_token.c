#include "supervisor/client/peer_token.h"

#include "common/base/io.h"
#include "common/wire/limits.h"

void peer_token_fetch(int connection_fd, char token[static KEY_MAX + 1])
{
	static int monitor = SUPERVISOR_FD_PEERS;
	ssize_t size = fd_send(monitor, connection_fd) < 0 ? 0 : read(monitor, token, KEY_MAX);

	/* An answer that came late would be taken for the next client's. */
	if (size < 0)
		fd_close(&monitor);
	token[MAX(size, 0)] = '\0';
}
