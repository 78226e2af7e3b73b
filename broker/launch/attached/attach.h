/*
 * Starting the runner in someone else's container or account, over one connection to a shell there.
 * Whatever comes back is untrusted, and every wait for it is bounded.
 */
#pragma once

#include "broker/launch/relay.h"

struct attachment {
	const struct launch *launch;
	struct slice runner; /* the executable's bytes */
	int fd;              /* owned; -1 while there is no connection */
	struct demuxer demuxer;
};

/* Always call attach_close() before the end. */
int attach_init(struct attachment *attachment, const struct launch *launch, struct error *err);

/* The connection leads to `sh`, which is made to receive and start the runner, or to a runner. */
int attach_start(struct attachment *attachment, bool is_shell, struct error *err);

/* Joins the runner to the core's stream, until either ends. */
void attach_relay(struct attachment *attachment);

/* Ends the runner's input, and gives it a moment to end its jobs and leave. */
void attach_close(struct attachment *attachment);
