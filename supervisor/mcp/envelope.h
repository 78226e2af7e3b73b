/*
 * What is around an MCP request: JSON-RPC, and the version. Up to 2025-11-25 a client agrees on one
 * with `initialize`. From 2026-07-28 it names one in each request, and repeats parts in headers.
 */
#pragma once

#include "common/base/json.h"
#include "common/wire/mcp.h"
#include "supervisor/http/exchange.h"

/* It borrows from the body. */
struct envelope {
	json_t *id; /* NULL in a notification */
	const char *method;
	json_t *params;
	bool is_stateless;
};

/* Returns NULL if it is sound, or else a JSON-RPC error object, to be sent with status 400. */
json_t *envelope_read(struct envelope *envelope, const struct exchange *exchange, json_t *body);

json_t *rpc_error(enum rpc_code code, const char *message);

/* All that are served, newest first. */
json_t *envelope_versions(void);
/* For `initialize`: the version asked for if it has that handshake, else the newest that has. */
const char *envelope_agree(const char *asked);
