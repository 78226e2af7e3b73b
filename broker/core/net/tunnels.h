/* The core's ends of a sandbox's tunnels. It moves their bytes, and never looks at them. */
#pragma once

#include "broker/core/sandbox/sandbox.h"
#include "common/net/egress.h"
#include "common/wire/tunnel.h"

struct end {
	struct tunnel tunnel; /* first, so that the one can stand for the other */
	struct sandbox *sandbox;
	struct event *readable, *writable;
	uint64_t used_ms;
	bool is_admitted; /* it counts for its tenant and the host */

	/* Of one that a job opened. */
	struct dial *dial; /* until it is connected */
	void (*stop_dial)(struct end *end);
	struct destination destination;
	struct ip address;
	size_t secret_count; /* of the credentials that its proxy adds */
	bool is_ours;        /* this host has the address */
	bool is_unresolved;  /* the upstream proxy chose it */

	/* Of one that came by a published port. */
	const struct port *port;
	uint32_t visitor; /* NO_ID if the kernel did not say */
};

struct port {
	LIST_ENTRY(port) entry;
	struct sandbox *sandbox; /* NULL if it has ended while the monitor was being asked */
	uint64_t inside, outside;
	bool is_udp;
	struct credential publisher;
	uint64_t quiet_until_ms; /* about visitors who are refused */
	int fd;                  /* -1 until the monitor has answered */
	struct store_wait wait;
	struct waiters clients; /* until it is open */
	struct event *readable, *timer;
};

/* A sandbox gets this when it first needs it. */
struct network {
	struct end *ends[2 * TUNNELS_MAX]; /* by id, from FIRST_OUTWARD_ID */
	size_t count;
	uint64_t lookup_due_ms; /* of the latest, had all come at the steady rate */
	LIST_HEAD(, port) ports;
	uint64_t minute_ms, refusals; /* in the audit log, since then */
};

/* NULL if memory ran out. */
struct network *network_of(struct sandbox *sandbox);

struct end *end_new(struct sandbox *sandbox, uint64_t id, bool is_udp);

/* With no word to the runner. */
void end_free(struct end *end);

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
