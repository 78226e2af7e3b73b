/*
 * A sandbox's ports on the host's 127.0.0.1. The monitor holds them, so that nobody else can take
 * one while there is no core.
 */
#pragma once

#include <sys/queue.h>

#include "common/net/egress.h"

#define PORTS_MAX 32

struct port {
	LIST_ENTRY(port) entry;
	struct arena arena;
	struct msg published;
};

LIST_HEAD(ports, port);

/* Takes a PUBLISHED, and owns its socket from here on. */
int ports_add(struct ports *ports, const struct msg *published, struct error *err);

/* Answers with the one that there already is, if that will do. */
int ports_publish(struct ports *ports, struct port_range range, const struct msg *request,
		  struct error *err);

/* The one that the request names; or with NULL, all. */
void ports_withdraw(struct ports *ports, const struct msg *request);

void port_tell_core(const struct msg *published, uint64_t id);
