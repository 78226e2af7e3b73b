/* What a route's handler does with its request: reads the query, and asks the broker. */
#pragma once

#include "supervisor/http/reply.h"

/* A query parameter that the route takes, or NULL. */
const char *request_parameter(const struct exchange *exchange, const char *name);

/* One that is true or false, and false if absent. A failure is answered, and gives -1. */
int request_switch(struct exchange *exchange, const char *name, bool *is_on);

/* Makes the exchange's state, zeroed, and sets its handler. If it returns NULL, it has answered. */
void *request_new_state(struct exchange *exchange, size_t size,
			const struct exchange_handler *handler);

/* Opens the exchange's call with its key and its sandbox. A failure is answered, and gives -1. */
int request_try(struct exchange *exchange, struct msg request, call_listener *listener);
/* The same, but the broker's ERROR goes to the client and not to the listener. */
void request_ask(struct exchange *exchange, struct msg request, call_listener *listener);
/* As request_ask(), with an empty JSON array as the exchange's state. */
void request_ask_list(struct exchange *exchange, struct msg request, call_listener *listener);

/* The broker has just accepted the request's key. */
void request_note_authorized(struct exchange *exchange);

/*
 * A handler's may_proceed, for a request that acts through another's call. The broker does not see
 * it, and so could not stop it when its key is revoked.
 */
bool request_is_still_authorized(struct exchange *exchange);

/* Answers with an ERROR message from the broker. */
void request_pass_error(struct exchange *exchange, const struct msg *msg);

/* Takes the message that ended a transfer. If it returns false, it has answered with the error. */
bool request_transfer_succeeded(struct exchange *exchange, const struct msg *ending);
