/*
 * Servers that the command starts by way of cordon-setup, under the policy that --policy names or
 * that the flags of `command` make. `words` are cordon-setup's arguments, and end with NULL.
 */
#pragma once

#include "cli/options.h"
#include "common/base/json.h"

/* Chooses as `cordon run` does. A flag that only a policy may then decide is fatal. */
bool server_is_remote(const struct options *options);

/* Whether systemd has handed this process a socket, which server_become() passes on. */
bool server_is_activated(void);

_Noreturn void server_become(const struct options *options, unsigned command,
			     const char *const *words);

/* What it would print, which is the caller's to free; or NULL, with its last error in `err`. */
char *server_ask(const struct options *options, const char *const *words, struct error *err);

/* The words for `cordon run --dry-run`, and what that prints; or NULL. */
const char *const *server_explain_words(const struct options *options);
json_t *server_settings(const struct options *options, struct error *err);

/* Starts one that ends with this process, however that ends, and sends all requests to it. */
pid_t server_start_private(const struct options *options, unsigned command, int log,
			   struct error *err);

/* Waits until its sandboxes are gone, if there is one. False if it had failed, and has said why. */
bool server_stop_private(void);

/* Makes the last line of a server's log the error, less our name before it. Returns -1. */
int server_last_error(int log, struct error *err);
