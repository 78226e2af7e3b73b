/*
 * The container beside a sandbox, whose processes no job can see. The stream is an exec here
 * because an exec's output, unlike a container's, is not copied into the node's logs.
 */
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>

#include "common/wire/message.h"
#include "runner/pod/handoff.h"
#include "runner/pod/roles.h"

#define PROBE_INTERVAL_MS (10 * SECOND_MS)

/* A container counts as started a little before its program runs. */
#define RELAY_TIMEOUT_MS (5 * SECOND_MS)

/* False once the runner has ended. */
static bool await_runner(int connection)
{
	return read(connection, (char[]){ 0 }, 1) == 1;
}

/* Reports the result of the first probe, and then the first result that is not silence. */
static void keep_probing(int runner)
{
	char canary[INET6_ADDRSTRLEN];
	uint8_t probe_result = PROBE_UNTRIED;

	if (file_read_text(AT_FDCWD, POD_DELIVERY POD_CANARY_FILE, canary, sizeof(canary)) >= 0)
		probe_result = (uint8_t)canary_probe(canary);
	write_all(runner, &probe_result, 1);
	while (probe_result == PROBE_SILENT &&
	       poll(&(struct pollfd){ .fd = runner, .events = POLLIN }, 1, PROBE_INTERVAL_MS) == 0)
		if ((probe_result = (uint8_t)canary_probe(canary)) != PROBE_SILENT)
			write_all(runner, &probe_result, 1);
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
