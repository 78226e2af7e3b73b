/* A sandbox's ports, published on the host's 127.0.0.1. */
#pragma once

#include "broker/net/tunnels.h"

struct port {
	LIST_ENTRY(port) entry;
	struct sandbox *sandbox;
	uint64_t inside, outside;
	bool is_udp;
	struct identity publisher;
	uint64_t quiet_until_ms; /* about visitors who are refused */
	int fd;
	struct event *readable, *timer;
};

/* Takes PORTS, and gives the one that there already is if that will do. */
const struct port *ports_publish(struct sandbox *sandbox, const struct caller *caller,
				 const struct msg *request, struct error *err);
int ports_withdraw(struct sandbox *sandbox, const struct caller *caller, const struct msg *request,
		   struct error *err);

/* After a reload: withdraws the ports, and cuts the connections, that it would not allow. */
void ports_follow_policy(struct sandbox *sandbox);

void ports_free(struct sandbox *sandbox);
