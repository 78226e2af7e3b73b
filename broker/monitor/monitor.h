/* What all of the monitor's parts share. */
#pragma once

#include "broker/policy/policy.h"
#include "common/wire/link.h"

extern struct server server;
extern struct policy *policy;
extern struct link *core; /* NULL while there is none */

/* The monitor keeps the listening sockets, and only the supervisor accepts. */
extern struct listeners {
	int fds[LISTENERS_MAX];
	bool has_our_file[LISTENERS_MAX]; /* systemd's stays, for callers to wait at */
	struct address addresses[LISTENERS_MAX];
	size_t count;
} listeners;

void monitor_answer(uint64_t id, struct msg answer);
