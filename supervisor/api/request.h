/* What a route's handler does with its request: reads the query, and asks the core. */
#pragma once

#include "supervisor/api/fields.h"
#include "supervisor/http/reply.h"

/* A query parameter that the route takes, or NULL. */
const char *request_parameter(const struct exchange *exchange, const char *name);

/* One that is true or false, and false if absent. */
bool request_switch(const struct exchange *exchange, const char *name);

/* Makes the exchange's state, zeroed. If it returns NULL, it has answered. */
void *request_new_state(struct exchange *exchange, size_t size, exchange_action *on_close);

/*
 * Charges the tenant for the most that a stream has held. Call it before the work starts, and as it
 * grows. If it returns false, it has answered.
 */
bool request_charge_stream(struct exchange *exchange);

/* Opens the exchange's call with its key and its sandbox. A failure is answered, and gives -1. */
int request_try(struct exchange *exchange, struct msg request, exchange_listener *listener);
/* The same, but the core's ERROR goes to the client and not to the listener. */
void request_ask(struct exchange *exchange, struct msg request, exchange_listener *listener);
/* A listener for a request that has nothing to report. */
exchange_listener request_reply_empty;
/* As request_ask(), with an empty JSON array as the exchange's state. */
void request_ask_list(struct exchange *exchange, struct msg request, exchange_listener *listener);

/* The core has just accepted the request's key. */
void request_note_authorized(struct exchange *exchange);

/*
 * A handler's may_proceed, for a request that acts through another's call. The core does not see
 * it, and so could not stop it when its key is revoked.
 */
bool request_is_still_authorized(struct exchange *exchange);

/* Answers with an ERROR message from the core. */
void request_pass_error(struct exchange *exchange, const struct msg *msg);

/* Takes the message that ended a transfer. If it returns false, it has answered with the error. */
bool request_transfer_succeeded(struct exchange *exchange, const struct msg *ending);

/* What a caller is told, on a NOTICE, when its sandbox is not the one that ran its last job. */
const char *notice_text(const struct msg *notice, struct arena *arena);
