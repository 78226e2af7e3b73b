/* Starting a server by way of cordon-setup, under the policy that --policy names or that the flags make. */
#pragma once

#include "cli/options.h"

/* Whether systemd has handed this process a socket, which broker_become() passes on. */
bool broker_is_activated(void);

/* Replaces this process. `extra` ends with NULL. Returns only on failure. */
int broker_become(const struct options *options, unsigned command, const char *mode,
		  const char *const *extra, struct error *err);

/* A whole server, for one `cordon run` or `cordon mcp`. It ends with this process, however it
 * ends. */
struct private_broker {
	pid_t pid;
	int lifeline;
	char url[64];
};

int broker_start_private(const struct options *options, unsigned command,
			 struct private_broker *broker, struct error *err);

/* Waits until its sandbox is gone. Returns false if it had failed, and has said why. */
bool broker_stop_private(struct private_broker *broker);
