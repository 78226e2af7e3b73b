/* Previews: a sandbox's port at a host name of its own, on the server's listeners. */
#pragma once

#include "supervisor/http/exchange.h"

/* Takes the request if its Host is a preview's. */
bool preview_route(struct exchange *exchange);

/* The route that makes one. */
exchange_action preview_create;
