/* A page may ask for more files at once than its sandbox has room for jobs, so the rest wait. */
#pragma once

#include "supervisor/http/exchange.h"

/* Zero is one that was never awaited. */
struct turn {
	TAILQ_ENTRY(turn) entry;
	struct exchange *exchange;
	exchange_action *begin; /* NULL once it has begun */
	struct event *timeout;
};

/* Calls `begin`, now or later, or else refuses the exchange. */
void turn_await(struct turn *turn, struct exchange *exchange, exchange_action *begin);

/* Safe to repeat. */
void turn_end(struct turn *turn);
