/*
 * Asks the core whose a request's key is. That counts the request, and comes before its body. The
 * core checks each later call too.
 */
#pragma once

#include "supervisor/http/exchange.h"

/* Answers a refusal itself. `then` may be called at once. */
void authenticate(struct exchange *exchange, struct auth auth, exchange_action *then);

/* The same for a key that came in another place than the usual headers. */
void authenticate_as(struct exchange *exchange, const char *key, struct auth auth,
		     exchange_action *then);

/* As authenticate(), for the token of a preview of this port. */
void authenticate_preview(struct exchange *exchange, struct slice token, uint64_t port,
			  exchange_action *then);
