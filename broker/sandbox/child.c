#include "broker/sandbox/child.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

#include "broker/broker.h"
#include "common/base/process.h"
#include "common/wire/window.h"

#define QUEUE_MAX                                                                                  \
	(RUNNER_CALLS_MAX * (WINDOW_SIZE + FRAME_MAX) + TUNNELS_MAX * WINDOW_SIZE / NARROWING)

static char launcher_paths[BACKEND_COUNT][64];

/* Held open, so that it stays of our own release when an upgrade replaces the file. */
int child_find_launcher(struct error *err)
{
	char path[PATH_MAX];

	for (size_t i = 0; i < BACKEND_COUNT; i++) {
		if (process_sibling(backends[i].launcher, path, err) < 0)
			return -1;

		int fd = open(path, O_PATH | O_CLOEXEC);

		if (fd < 0)
			return error_sys(err, "open %s", path);
		snprintf(launcher_paths[i], sizeof(*launcher_paths), "/proc/%d/fd/%d", getpid(),
			 fd);
	}
	return 0;
}

int child_connect(struct link **link, const struct link_handler *handler, void *owner)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return -1;
	if (!(*link = link_new(broker.loop, pair[0], QUEUE_MAX, handler, owner)))
		fd_close(&pair[1]);
	return pair[1];
}

pid_t child_spawn(uint64_t backend, const char *mode, int control, int stream, struct error *err)
{
	const int fds[] = { -1,
			    -1,
			    STDERR_FILENO,
			    [LAUNCHER_FD_CONTROL] = control,
			    [LAUNCHER_FD_STREAM] = stream,
			    [LAUNCHER_FD_CLAIMS] = broker.claims_fd };

	/* ssh and podman need our environment, as they would need a shell's. No sandbox sees it. */
	return process_spawn(launcher_paths[backend],
			     (const char *[]){ "cordon-launcher", mode, NULL },
			     (const char *const *)environ, fds, COUNT(fds), err);
}
