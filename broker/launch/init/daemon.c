#include "broker/launch/init/daemon.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "broker/launch/docker/engine.h"
#include "broker/launch/init/boot.h"
#include "broker/launch/program.h"
#include "broker/launch/vm/contract.h"
#include "common/base/process.h"

#define TEXT_OF(number) #number
#define PROXY_AT(host, port) "http://" host ":" TEXT_OF(port)
#define DAEMONS_PROXY PROXY_AT("127.0.0.1", SANDBOX_DOCKER_PROXY_PORT)

/* The default bridge's, which a container on any other network can reach too. */
#define BRIDGE "172.17.0.1"
#define CONTAINERS_PROXY PROXY_AT(BRIDGE, SANDBOX_DOCKER_PROXY_PORT)

#define LOG_PATH "/run/dockerd.log"
#define POLL_MS 100
#define STOP_TIMEOUT_MS (15 * SECOND_MS)

static pid_t daemon_pid;

/* The `docker` command passes these to every container and build. */
static int write_client_config(const struct launch *launch, struct error *err)
{
	static const char path[] = GUEST_DOCKER_CONFIG "/config.json";
	static const char text[] = "{\"proxies\": {\"default\": {\"httpProxy\": \"" CONTAINERS_PROXY
				   "\", \"httpsProxy\": \"" CONTAINERS_PROXY
				   "\", \"noProxy\": \"localhost,127.0.0.1,::1\"}}}\n";

	if (mkdir(GUEST_DOCKER_CONFIG, 0700) < 0 ||
	    file_create_text(AT_FDCWD, path, O_EXCL, 0600, text) < 0 ||
	    chown(path, (uid_t)launch->uid, (gid_t)launch->gid) < 0 ||
	    chown(GUEST_DOCKER_CONFIG, (uid_t)launch->uid, (gid_t)launch->gid) < 0)
		return error_sys(err, "write %s", path);
	return boot_bind(GUEST_DISK "/lost+found", GUEST_DOCKER_CONFIG "/.disk", err);
}

static int spawn(const struct launch *launch, struct error *err)
{
	static const char *const env[] = { "PATH=/usr/sbin:/usr/bin", "HTTP_PROXY=" DAEMONS_PROXY,
					   "HTTPS_PROXY=" DAEMONS_PROXY, NULL };
	AUTO_FD int log = open(LOG_PATH, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	const char *const argv[] = { "dockerd",
				     FORMAT("--group=%" PRIu64, launch->gid),
				     "--data-root=" GUEST_DISK "/docker",
				     "--bip=" BRIDGE "/16",
				     "--log-level=warn",
				     "--log-driver=local",
				     "--shutdown-timeout=10",
				     NULL };

	daemon_pid = process_spawn("/usr/sbin/dockerd", argv, env, (const int[]){ -1, log, log }, 3,
				   err);
	return daemon_pid < 0 ? -1 : 0;
}

static bool answers(void)
{
	const struct engine engine = { .socket = GUEST_DOCKER_SOCKET };
	const struct engine_request ping = { .method = "GET", .path = "/_ping" };
	struct error not_yet;

	return engine_succeeded(engine_call(&engine, ping, NULL, &not_yet));
}

/* The host bounds the wait. */
static int await(struct error *err)
{
	struct stderr_tail tail = { "" };

	for (; waitpid(daemon_pid, NULL, WNOHANG) == 0; poll(NULL, 0, POLL_MS))
		if (answers())
			return 0;
	daemon_pid = 0;

	char log[64 * KIB];

	file_read_text(AT_FDCWD, LOG_PATH, log, sizeof(log));
	stderr_tail_add(&tail, slice_of_text(log));
	return error_set(err, ERR_UNAVAILABLE, "its Docker failed: %s", stderr_tail_text(&tail));
}

static int preload(struct error *err)
{
	AUTO_FD int disk = boot_open_disk(DISK_PRELOAD, err);

	if (disk < 0 || program_run((const char *[]){ "docker", "load", "--quiet", "--input",
						      PROGRAM_FILE, NULL },
				    disk, 0, false, err) < 0)
		return error_prefix(err, "preload");
	return 0;
}

int daemon_start(const struct launch *launch, struct error *err)
{
	/* So that a path means the same to a job and in `docker run --volume`. */
	for (size_t i = 0; i < launch->mount_paths.count; i++)
		if (boot_bind(launch->mount_hosts.items[i], launch->mount_paths.items[i], err) < 0)
			return -1;
	if (program_run((const char *[]){ "ip", "link", "set", "lo", "up", NULL }, -1, 0, false,
			err) < 0 ||
	    write_client_config(launch, err) < 0 || spawn(launch, err) < 0 || await(err) < 0)
		return -1;
	return launch->vm.preload.count ? preload(err) : 0;
}

void daemon_stop(void)
{
	uint64_t deadline_ms = now_ms() + STOP_TIMEOUT_MS;

	if (daemon_pid <= 0 || kill(daemon_pid, SIGTERM) < 0)
		return;
	while (waitpid(daemon_pid, NULL, WNOHANG) == 0 && now_ms() < deadline_ms)
		poll(NULL, 0, POLL_MS);
}
