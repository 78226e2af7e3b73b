/*
 * Looks a host up, keeps the addresses that the rules allow, and connects to one of them. Both
 * steps block, and nothing looks the name up again.
 */
#pragma once

#include "common/net/egress.h"

struct dial {
	struct destination destination;
	struct ip addresses[ADDRESSES_MAX]; /* if it is not allowed, one that stood in the way */
	size_t count;
	uint64_t ours; /* bit i: this host has address i */
	bool is_allowed;
};

int dial_init(const struct egress_rules *rules, struct arena *arena, struct error *err);

bool dial_needs_lookup(const struct dial *dial);
int dial_resolve(struct dial *dial, struct error *err);

/* Returns the socket, and leaves only the address that it leads to. */
int dial_connect(struct dial *dial, struct error *err);
