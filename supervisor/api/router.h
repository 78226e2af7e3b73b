/* The routes of the HTTP API, and the check of the key that comes before nearly all of them. */
#pragma once

#include "supervisor/http/exchange.h"

void router_route(struct exchange *exchange);

/* A query parameter that the route takes, or NULL. */
const char *router_parameter(const struct exchange *exchange, const char *name);

/* One that is true or false, and false if absent. A failure is answered, and gives -1. */
int router_switch(struct exchange *exchange, const char *name, bool *is_on);

/* Opens the exchange's call with its key and its sandbox. A failure is answered, and gives -1. */
int router_ask(struct exchange *exchange, struct msg request, call_listener *listener);

/*
 * A handler's may_proceed, for a request that acts through another's call. The broker does not see
 * it, and so could not stop it when its key is revoked.
 */
bool router_is_still_vouched_for(struct exchange *exchange);

/* Answers with an ERROR message from the broker. */
void router_pass_error(struct exchange *exchange, const struct msg *msg);
