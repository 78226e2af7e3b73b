#include "runner/pod/resident.h"

#include <sys/resource.h>

#include "runner/confine/delegate.h"
#include "runner/pod/handoff.h"
#include "runner/poller.h"
#include "runner/uplink.h"

/* Connections to the sidecar's two processes. Each of those ends when we do. */
static int sidecar = -1, relay = -1;
static uint8_t probe_result;
static bool has_socket_filter, may_have_network;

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

static int lower_limit(__rlimit_resource_t resource, uint64_t wanted)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit) < 0)
		return -1;
	limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, wanted);
	return setrlimit(resource, &limit);
}

int resident_confine(const struct setup *setup, struct error *err)
{
	may_have_network = setup->may_have_network;
	has_socket_filter = socket_filter_start(!setup->has_any_socket);
	if (setup->has_any_socket &&
	    (write_all(sidecar, "", 1) < 0 || read(sidecar, &probe_result, 1) != 1 ||
	     probe_result >= PROBE_COUNT))
		return error_set(err, ERR_UNAVAILABLE, "its sidecar did not probe the canary pod");
	if (lower_limit(RLIMIT_NOFILE, setup->open_files) < 0 ||
	    lower_limit(RLIMIT_NPROC, setup->pids) < 0)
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
