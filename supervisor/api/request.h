/* What a route's handler does with its request: reads the query, and asks the core. */
#pragma once

#include "supervisor/api/fields.h"
#include "supervisor/http/reply.h"

/* A query parameter that the route takes, or NULL. */
const char *request_parameter(const struct exchange *exchange, const char *name);

/* One that is true or false, and false if absent. */
bool request_switch(const struct exchange *exchange, const char *name);

/* For an adapter: reads this body of the API's own into `fields`, and takes it. If false, it has
 * answered. */
bool request_translate(struct exchange *exchange, unsigned sets, json_t *body);

/* Zeroed memory that ends with the exchange. If it returns NULL, it has answered. */
void *request_alloc(struct exchange *exchange, size_t size);

/*
 * Charges the tenant for the most that a stream has held. Call it before the work starts, and as it
 * grows. If it returns false, it has answered.
 */
bool request_charge_stream(struct exchange *exchange);

/* Refuses a body that says that it is over max_stream. If it returns false, it has answered. */
bool request_admit_body(struct exchange *exchange, uint64_t max_stream);

/* Opens the exchange's call with its key and its sandbox. A failure is answered, and gives -1. */
int request_try(struct exchange *exchange, struct msg request, exchange_listener *listener);
/* The same, but the core's ERROR goes to the client and not to the listener. */
void request_ask(struct exchange *exchange, struct msg request, exchange_listener *listener);
/* As request_try(), for a job. It sees to the job's input, its handle and any notice. */
void request_exec(struct exchange *exchange, const struct job_request *job, struct slice input,
		  bool input_stays_open, exchange_listener *listener);

/* The job that the path names. If it is not the caller's, it has answered, and returns NULL. */
struct handle *request_find_job(struct exchange *exchange);

/* The core has just accepted the request's key. */
void request_note_authorized(struct exchange *exchange);

/*
 * A handler's may_proceed, for a request that acts through another's call. The core does not see
 * it, and so could not stop it when its key is revoked.
 */
bool request_is_still_authorized(struct exchange *exchange);

/* Answers with an ERROR message from the core. */
void request_pass_error(struct exchange *exchange, const struct msg *msg);

/* Whether the message is a transfer's success. A failure is answered. */
bool request_ends_transfer(struct exchange *exchange, const struct msg *msg);
