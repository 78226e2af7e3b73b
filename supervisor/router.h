/* The routes of the HTTP API, and the check of the key that comes before nearly all of them. */
#pragma once

#include "supervisor/http/exchange.h"

void router_route(struct exchange *exchange);
