#include "broker/launch/docker/podman.h"

#include "broker/launch/directory.h"
#include "broker/launch/lock.h"

#define SERVICE_TIMEOUT_MS (30 * SECOND_MS)

/* Nothing reads the pipe once the service has started, and a full one must not stall it. */
static int unblock_errors(const void *context UNUSED, struct error *err)
{
	return fd_set_nonblocking(STDERR_FILENO) < 0 ? error_sys(err, "start Podman's service") : 0;
}

static int start_service(struct podman *podman, const struct launch *launch, struct error *err)
{
	char *directory = FORMAT(PODMAN_SERVICES_DIR "/%s.XXXXXX", LAUNCH_NAME(launch));
	uint64_t deadline_ms = now_ms() + SERVICE_TIMEOUT_MS;

	/* Its helpers leave files where it starts. */
	if (!mkdtemp(directory) || chdir(directory) < 0)
		return error_sys(err, "start Podman's service");
	podman->is_own = true;
	podman->service.prepare = unblock_errors;
	path_format(podman->socket, "%s/socket", directory);

	const char *const argv[] = {
		"podman", "system", "service", "--time=0", FORMAT("unix://%s", podman->socket), NULL
	};

	/* Its standard error stays open, so that a later complaint does not kill it. */
	if (program_start(&podman->service, PROGRAM_PODMAN, argv, (int[]){ -1, -1, PROGRAM_ERRORS },
			  3, err) < 0)
		return -1;
	while (now_ms() < deadline_ms &&
	       program_wait(&podman->service, now_ms() + 5) == WAIT_TIMED_OUT)
		if (access(podman->socket, F_OK) == 0) {
			/* It binds a moment before it listens. */
			poll(NULL, 0, 5);
			return 0;
		}
	return error_set(err, ERR_UNAVAILABLE, "`podman system service` did not start: %s",
			 stderr_tail_text(&podman->service.tail));
}

int podman_provide(struct podman *podman, const struct launch *launch, struct error *err)
{
	const char *runtime_dir = geteuid() == 0 ? "/run" : getenv("XDG_RUNTIME_DIR");

	if (runtime_dir && path_format(podman->socket, "%s/podman/podman.sock", runtime_dir) == 0 &&
	    access(podman->socket, W_OK) == 0)
		return 0;
	return start_service(podman, launch, err);
}

void podman_stop(struct podman *podman)
{
	if (!podman->is_own)
		return;
	program_reap(&podman->service, SIGTERM);
	program_done(&podman->service);
	*strrchr(podman->socket, '/') = '\0';
	directory_remove(podman->socket, &(struct error){ 0 });
}
