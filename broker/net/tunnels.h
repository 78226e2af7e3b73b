/* The broker's ends of a sandbox's tunnels. It moves their bytes, and never looks at them. */
#pragma once

#include "broker/policy/egress.h"
#include "broker/sandbox/sandbox.h"
#include "common/wire/tunnel.h"

struct end {
	struct tunnel tunnel; /* first, so that the one can stand for the other */
	struct sandbox *sandbox;
	struct event *readable, *writable;
	uint64_t used_ms;
	bool is_admitted; /* it counts for its tenant and the host */

	/* Of one that a job opened. */
	struct dial *dial; /* until it is connected */
	struct destination destination;
	struct ip address;
	bool is_unresolved; /* the upstream proxy chose the address */

	/* Of one that came by a published port. */
	const struct port *port;
	uint32_t visitor; /* NO_ID if the kernel did not say */
};

/* A sandbox gets this when it first needs it. */
struct network {
	struct end *ends[2 * TUNNELS_MAX]; /* by id, from FIRST_OUTWARD_ID */
	size_t count, lookups;
	uint64_t lookup_due_ms; /* of the latest, had all come at the steady rate */
	LIST_HEAD(, port) ports;
	uint64_t minute_ms, refusals; /* in the audit log, since then */
};

/* NULL if memory ran out. */
struct network *network_of(struct sandbox *sandbox);

/* Ends all of it, with no word to the runner. */
void network_free(struct sandbox *sandbox);

/* After a reload: ends what the policy no longer allows. */
void network_follow_policy(struct sandbox *sandbox);

/* Takes any message with a tunnel's id. -1 if the runner broke the protocol. */
int tunnels_from_runner(struct sandbox *sandbox, const struct msg *msg, struct error *err);

/* Whether the sandbox may have one more, beyond `held`. */
int tunnels_check_room(const struct sandbox *sandbox, size_t held, struct error *err);

/* Counts a new end, if there is room for it. */
int end_admit(struct end *end, struct error *err);

/* For a connection to a published port. It has no socket yet. NULL if there is no room. */
struct end *tunnels_open_inward(struct sandbox *sandbox, uint64_t port, bool is_udp);

/* Takes the socket, and starts to move bytes. Like the next two, it may free the end. */
void end_attach(struct end *end, int fd);
void end_close(struct end *end, const struct error *why);
void end_advance(struct end *end);
