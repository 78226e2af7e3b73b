/* Passes one request to a sandbox's port, on a connection of its own, and the answer back. */
#pragma once

#include "common/http/reader.h"
#include "supervisor/http/exchange.h"
#include "supervisor/http/preview_host.h"
#include "supervisor/http/turn.h"

/* The exchange's state. */
struct preview {
	struct preview_host host;
	const char *target; /* with no token in it */
	bool is_secure;     /* as the visitor sees it */
	struct strings new_cookies;
	struct event *expiry;

	struct http_reader response;
	bool is_chunking, wants_upgrade, is_upgraded;
	const char *why_ended; /* if the app's side ended before the visitor's body did */
	bool has_ended_cleanly;
};

void forward_begin(struct exchange *exchange);
