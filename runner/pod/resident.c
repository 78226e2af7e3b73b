/*
 * Both ends of what passes between a pod's runner and its sidecar, the container beside it whose
 * processes no job can see. The stream is an exec there because an exec's output, unlike a
 * container's, is not copied into the node's logs.
 */
#include "runner/pod/resident.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "common/base/process.h"
#include "common/net/address.h"
#include "runner/confine/delegate.h"
#include "runner/pod/roles.h"
#include "runner/poller.h"
#include "runner/uplink.h"

/* Sockets in the pod's network. Each accepts one connection, before there is a job, and closes. */
#define HANDOFF_STREAM "cordon-stream"
#define HANDOFF_SIDECAR "cordon-sidecar"

#define RETRY_MIN_MS 10
#define RETRY_MAX_MS 200
#define PROBE_INTERVAL_MS (10 * SECOND_MS)

/* A container counts as started a little before its program runs. */
#define RELAY_TIMEOUT_MS (5 * SECOND_MS)

/* The runner's connections to the sidecar's two processes. Each of those ends when it does. */
static int sidecar = -1, relay = -1;
static uint8_t probe_result;
static bool has_socket_filter, may_have_network;

static struct sockaddr_un address_of(const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
	return address;
}

static int handoff_listen(const char *name)
{
	struct sockaddr_un address = address_of(name);
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, 1) < 0)
		return -1;
	return fd_take(&fd);
}

static int handoff_connect(const char *name, uint64_t timeout_ms)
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

/* Closes the listener. No read from the connection waits for longer than POD_TIMEOUT_MS. */
static int handoff_accept(int *listening, uint64_t deadline_ms)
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

/* The kubelet adds these, whatever the manifest says of service links. */
static void forget_api_server(void)
{
	char **kept = environ;

	for (char **variable = environ; *variable; variable++)
		if (!after_prefix(*variable, "KUBERNETES_SERVICE_") &&
		    !after_prefix(*variable, "KUBERNETES_PORT"))
			*kept++ = *variable;
	*kept = NULL;
}

static int take_stream(void)
{
	for (int stream = 0; stream < STREAM_COUNT; stream++) {
		AUTO_FD int fd = fd_receive(relay);

		if (fd < 0 || dup2(fd, stream) < 0)
			return -1;
	}
	return 0;
}

int resident_start(struct error *err)
{
	uint64_t deadline_ms = now_ms() + POD_TIMEOUT_MS;
	AUTO_FD int for_sidecar = handoff_listen(HANDOFF_SIDECAR);
	AUTO_FD int for_stream = handoff_listen(HANDOFF_STREAM);

	forget_api_server();
	if (for_sidecar < 0 || for_stream < 0)
		return error_sys(err, "listen for its stream");
	if ((sidecar = handoff_accept(&for_sidecar, deadline_ms)) < 0)
		return error_set(err, ERR_UNAVAILABLE, "its sidecar never came");
	if ((relay = handoff_accept(&for_stream, deadline_ms)) < 0 || take_stream() < 0)
		return error_set(err, ERR_UNAVAILABLE, "its stream never came");
	return 0;
}

int resident_confine(const struct setup *setup, struct error *err)
{
	may_have_network = setup->may_have_network;
	has_socket_filter = socket_filter_start(!setup->has_any_socket);
	if (setup->has_any_socket &&
	    (write_all(sidecar, "", 1) < 0 || read(sidecar, &probe_result, 1) != 1 ||
	     probe_result >= PROBE_COUNT))
		return error_set(err, ERR_UNAVAILABLE, "its sidecar did not probe the canary pod");
	if (process_lower_limit(RLIMIT_NOFILE, setup->limits.open_files) < 0 ||
	    process_lower_limit(RLIMIT_NPROC, setup->limits.pids) < 0)
		return error_sys(err, "set its limits");
	return 0;
}

void resident_report(struct attestation *found)
{
	found->has_socket_filter = has_socket_filter;
	found->probe_result = probe_result;
}

/* The sidecar keeps probing the canary pod, and writes again only if it gets an answer. */
static void on_sidecar(void *context UNUSED)
{
	struct error cause = { .errnum = EPIPE };

	if (read(sidecar, &probe_result, 1) == 1) {
		if (may_have_network)
			return;
		error_set(&cause, ERR_UNAVAILABLE,
			  "the cluster no longer cuts this pod off from its network");
	}
	uplink_abandon(&cause);
}

void resident_watch(void)
{
	if (sidecar >= 0)
		poller_watch(sidecar, POLLIN, on_sidecar, NULL);
}

/* False once the runner has ended. */
static bool await_runner(int connection)
{
	return read(connection, (char[]){ 0 }, 1) == 1;
}

/* Reports the result of the first probe, and then the first result that is not silence. */
static void keep_probing(int runner)
{
	char canary[INET6_ADDRSTRLEN];
	uint8_t result = PROBE_UNTRIED;

	if (file_read_text(AT_FDCWD, POD_DELIVERY POD_CANARY_FILE, canary, sizeof(canary)) >= 0)
		result = (uint8_t)canary_probe(canary);
	write_all(runner, &result, 1);
	while (result == PROBE_SILENT &&
	       poll(&(struct pollfd){ .fd = runner, .events = POLLIN }, 1, PROBE_INTERVAL_MS) == 0)
		if ((result = (uint8_t)canary_probe(canary)) != PROBE_SILENT)
			write_all(runner, &result, 1);
}

int sidecar_run(char **args, struct error *err)
{
	/* The runner ignores every signal, so a deleted pod ends from this side. */
	signal(SIGTERM, _exit);

	/* The kubelet starts us even if it has put off the sandbox, as to try a pull again. */
	AUTO_FD int runner = handoff_connect(HANDOFF_SIDECAR, strtoull(args[0], NULL, 10));

	if (runner < 0)
		return error_sys(err, "find the runner");
	/* The runner writes only to ask for a probe. */
	while (await_runner(runner))
		keep_probing(runner);
	return 0;
}

/* It hands over its own descriptors, and so has no bytes to copy. */
int relay_run(char **args, struct error *err)
{
	AUTO_FD int runner = handoff_connect(HANDOFF_STREAM, RELAY_TIMEOUT_MS);

	if (runner < 0)
		return error_sys(err, "the runner has had its one stream, or has ended");
	if (file_create_text(AT_FDCWD, POD_DELIVERY POD_CANARY_FILE, O_EXCL, 0644, args[0]) < 0)
		return error_sys(err, "write " POD_DELIVERY POD_CANARY_FILE);
	for (int stream = 0; stream < STREAM_COUNT; stream++)
		if (fd_send(runner, stream) < 0)
			return error_sys(err, "hand the stream to the runner");
	await_runner(runner);
	return 0;
}
