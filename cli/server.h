/* The server of a command that can start its own: run, mcp, verify and ci run. */
#pragma once

#include "cli/broker.h"

/* Chooses as `cordon run` does, and refuses the flags that only a policy may then decide. */
int server_choose(const struct options *options, bool *is_remote, struct error *err);

/* Starts one for this command alone, and sends all requests to it. NULL on failure. */
struct private_broker *server_start_private(const struct options *options, unsigned command,
					    struct error *err);

/* Waits for it, if there is one. False if it had failed, and has said why. main() calls this. */
bool server_stop_private(void);
