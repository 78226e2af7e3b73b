/*
 * Starting the runner in someone else's container or account, over one connection to a shell there.
 * Whatever comes back is untrusted, and every wait for it is bounded.
 */
#pragma once

#include "broker/launch/pump.h"

struct visit {
	const struct launch *launch;
	struct slice runner; /* the executable's bytes */
	int fd;              /* owned; -1 while there is no connection */
	struct demuxer demuxer;
};

/* Always call visit_hang_up() before the end. */
int visit_init(struct visit *visit, const struct launch *launch, struct error *err);

/* The connection leads to the standard input and output of `sh`. Has it receive and start the
 * runner. */
int visit_deliver(struct visit *visit, struct slice early, struct error *err);

/* The connection leads to a runner that was put there by other means. */
int visit_await_runner(struct visit *visit, struct slice early, struct error *err);

/* Joins the runner to the broker's stream, until either ends. */
void visit_relay(struct visit *visit);

/* Ends the runner's input, and gives it a moment to end its jobs and leave. */
void visit_hang_up(struct visit *visit);
