/* Opens the TLS of a job's connection to a host that has credentials, and adds them. */
#pragma once

#include "common/net/egress.h"

struct interception;

/*
 * Before the proxy gives up its rights. If a file cannot be used by now, that goes into the log,
 * and the hosts that need it are refused.
 */
int intercept_add(const struct secret *secret, struct arena *arena, struct error *err);
void intercept_init(const struct egress_rules *rules);

bool intercept_applies(const struct destination *host);

/* Checks the host's certificate. It takes the socket, and leaves in its place the one for the job.
 */
struct interception *intercept_begin(const struct destination *host, int *fd, struct error *err);

/* Blocks until the connection is over, and frees it. */
void intercept_run(struct interception *it);

/* After the core has closed its channel, each of them finishes the request that it has. */
void intercept_await_all(void);
