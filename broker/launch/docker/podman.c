#include "broker/launch/docker/podman.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "broker/launch/claim.h"
#include "broker/launch/directory.h"
#include "broker/launch/launcher.h"
#include "common/base/io.h"

#define SERVICE_TIMEOUT_MS (30 * SECOND_MS)

static int start_service(struct podman *podman, struct error *err)
{
	char directory[PATH_MAX], url[PATH_MAX];
	uint64_t deadline_ms = now_ms() + SERVICE_TIMEOUT_MS;
	struct stderr_tail words = { "" };
	int ends[2];

	path_format(directory, PODMAN_SERVICES_DIR "/%s.XXXXXX", claim_name());
	/*
	 * Either variable would make the command a client. Its helpers leave files where it
	 * starts.
	 */
	if (unsetenv("CONTAINER_HOST") < 0 || unsetenv("CONTAINER_CONNECTION") < 0 ||
	    !mkdtemp(directory) || chdir(directory) < 0 || pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return error_sys(err, "start Podman's service");
	path_format(podman->socket, "%s/" PODMAN_SOCKET_NAME, directory);
	path_format(url, "unix://%s", podman->socket);
	/* The reading end stays open, so that a later complaint does not kill it. */
	podman->service = launcher_spawn(
		(const char *[]){ "podman", "system", "service", "--time=0", url, NULL }, -1,
		ends[1]);
	close(ends[1]);
	while (podman->service > 0 && now_ms() < deadline_ms &&
	       poll(&(struct pollfd){ .fd = ends[0] }, 1, 5) == 0)
		if (access(podman->socket, F_OK) == 0) {
			/* It binds a moment before it listens. */
			poll(NULL, 0, 5);
			return 0;
		}
	stderr_tail_read(&words, ends[0]);
	return error_set(err, ERR_UNAVAILABLE, "`podman system service` did not start: %s",
			 stderr_tail_text(&words));
}

int podman_provide(struct podman *podman, struct error *err)
{
	const char *runtime_dir = geteuid() == 0 ? "/run" : getenv("XDG_RUNTIME_DIR");

	if (runtime_dir && path_format(podman->socket, "%s/podman/podman.sock", runtime_dir) == 0 &&
	    access(podman->socket, W_OK) == 0)
		return 0;
	return start_service(podman, err);
}

void podman_stop(struct podman *podman)
{
	if (podman->service <= 0)
		return;
	kill(podman->service, SIGTERM);
	waitpid(podman->service, NULL, 0);
	*strrchr(podman->socket, '/') = '\0';
	directory_remove(podman->socket);
}
