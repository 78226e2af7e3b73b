/* The supervisor's calls, and their answers. */
#pragma once

#include "broker/core/sandbox/sandbox.h"

enum request_state {
	REQUEST_FREE = 1,
	REQUEST_CREATING = 2,
	REQUEST_RELAYING = 4,
	/* For a sandbox that it shares to be ready, or to be gone; or for a sweep. */
	REQUEST_WAITING = 8,
	/* For a removal, the store or the monitor. */
	REQUEST_PENDING = 16
};

struct request;

/* Answers, or keeps the call open. An error is the caller's answer. */
typedef int request_handler(struct request *request, const struct msg *msg, struct error *err);

struct request {
	struct waiter waiter; /* first, so that the one can stand for the other */
	struct caller caller;
	struct call *call;        /* while relaying */
	enum request_state state; /* 0 until first used */
	char made[ID_LENGTH + 1]; /* while free: the sandbox that its last call created */
	bool is_prompt;           /* a removal that does not wait for the launcher */

	/* For a handler's second step. */
	struct store_wait wait;
	request_handler *next_step;
	struct msg *copy;
	struct arena texts;
};

/* By id, up to the highest yet used. */
extern struct request requests[BROKER_CALLS_MAX];
extern size_t request_count;

extern struct link *supervisor; /* NULL while there is none */

struct request *request_begin(uint64_t id, const struct caller *caller);

/* Closes the call if it is an ending. Returns 0. */
int request_answer(struct request *request, struct msg msg);
int request_done(struct request *request);
void request_fail(struct request *request, const struct error *err);

/* It is answered through the list, which may be NULL. Returns 0. */
int request_keep_open(struct request *request, enum request_state state, struct waiters *list);

/* Keeps the message, for request_go_on() to give to the next step. */
int request_defer(struct request *request, const struct msg *msg, request_handler *next_step,
		  struct error *err);
void request_go_on(void *owner, struct store_outcome outcome);

/* Both, with the next step taken once the request's own writes are done. */
int request_after_store(struct request *request, const struct msg *msg, request_handler *next_step,
			struct error *err);
