/*
 * After a 101, joins a client's connection to its exchange's call. libmicrohttpd holds the request
 * suspended meanwhile, and so leaves the socket alone. Its own upgrade would need a socket pair.
 */
#pragma once

#include "supervisor/http/exchange.h"

/* From on_wake. What is in the exchange's `unsent`, now or later, goes to the client. */
void upgrade_begin(struct exchange *exchange);

/* After `unsent` has grown, the call has had credit, or the stream has been ended. */
void upgrade_advance(struct exchange *exchange);
