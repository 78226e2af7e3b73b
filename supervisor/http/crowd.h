/*
 * Who holds the connections, and which must go when another wants in. Each belongs to a party: its
 * tenant once a key has passed, and until then the place that it came from. The largest party gives
 * way, so no number of slow or silent connections can keep anyone else out. Within a tenant, the
 * tokens of one sandbox are a faction, as its keys are, and the largest of those gives way.
 */
#pragma once

#include "supervisor/http/exchange.h"

void crowd_init(size_t capacity);
bool crowd_is_full(void);

void crowd_add(struct connection *connection, const struct sockaddr *peer);
void crowd_remove(struct connection *connection);

/* To be called when `knows_key` or `tenant` has changed. */
void crowd_regroup(struct connection *connection);

/* It has just asked or been answered. */
void crowd_touch(struct connection *connection);

/* Starts closing one connection, unless each has a claim to stay. */
void crowd_evict(void);

/* Whether any has a reply that is not yet wholly sent. */
bool crowd_is_being_answered(void);
