/* A client may ask for more files at once than its sandbox has room for calls, so the rest wait. */
#pragma once

#include "supervisor/http/exchange.h"

/* Calls `begin`, now or later, or else refuses it. It waits only for others of the same `begin`. */
void turn_await(struct exchange *exchange, exchange_action *begin);

/* For one that may last, and should hold up no others. Otherwise it ends with its exchange. */
void turn_end(struct exchange *exchange);
