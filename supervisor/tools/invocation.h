/*
 * One request about tools, whichever protocol it came by: ask the core what is on offer, read the
 * parameters, have the sandbox made if it is missing, and run the job. Failures go to the
 * exchange's refuser.
 */
#pragma once

#include "supervisor/api/provision.h"
#include "supervisor/tools/spec.h"

struct invocation_handler {
	exchange_action *on_offer;
	/* Only if the job is streamed: whole characters, and first none when it starts. */
	void (*on_output)(struct exchange *exchange, struct slice text);
	/* Takes the answer, which is one of answer.h's. */
	void (*on_answer)(struct exchange *exchange, json_t *answer);
};

enum invocation_stage {
	STAGE_NEW,
	STAGE_ASKING, /* the core is checking where the client wants its tools */
	STAGE_OFFERED,
	STAGE_READING, /* the tool is known */
	STAGE_RUNNING  /* and its parameters are sound */
};

/* For deploy.c. */
struct deployment {
	struct slice fields; /* of the job's answer, still to be acted on */
	const char *field;
	size_t port_changes_left;
	struct buffer ports; /* a line about each */
	bool is_stopped, is_garbage;
};

/* It must be the first member of the exchange's state. */
struct invocation {
	struct provision provision; /* for run_code */
	const struct invocation_handler *handler;
	enum invocation_stage stage;
	const char *runtime;
	struct tool_spec spec;
	unsigned attempts;
	struct buffer output;
	exchange_action *on_success; /* if set, it makes the answer of a job that exits with 0 */
	uint64_t wait_until_ms;      /* for process.c */
	struct deployment deployment;
};

/* For the router, to save a round trip: whether an offer can come with the key's check. */
bool invocation_expect(struct exchange *exchange);
void invocation_keep_offer(struct exchange *exchange, const struct offer *offer);

/* Sets the exchange's `offer`, and calls on_offer. */
void invocation_ask_offer(struct exchange *exchange);
/* The same for the exchange's sandbox, whatever the headers say. */
void invocation_ask_offer_here(struct exchange *exchange);

/* It has the sandbox made if need be. */
void invocation_start_job(struct exchange *exchange);
/* Takes the answer. NULL is for a lack of memory. */
void invocation_answer(struct exchange *exchange, json_t *answer);
