/* A protocol's table of routes. */
#pragma once

#include "supervisor/http/exchange.h"

struct route {
	/* The first star goes into the exchange's `sandbox`, and the second into its `job`. */
	const char *method, *pattern;
	exchange_action *handler;
	/* The rest are for whoever has the table. */
	const char *parameters;
	unsigned access, fields;
};

/* Anyone may ask, and HEAD will do for GET. */
#define ROUTE_PUBLIC 0

/* Sets the exchange's `route`. If there is none, it has answered, and points to `manual`. */
bool route_find(struct exchange *exchange, const struct route *routes, size_t count,
		const char *manual);
