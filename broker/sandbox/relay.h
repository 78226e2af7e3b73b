/* Passes jobs and transfers between the supervisor and a runner, holding both to the rules. */
#pragma once

#include "broker/sandbox/sandbox.h"

/* Takes EXEC or FILE. */
struct call *relay_open(struct sandbox *sandbox, const struct caller *caller,
			const struct msg *request, struct error *err);

/* These return -1 if the sender broke the protocol. */
int relay_from_client(struct sandbox *sandbox, struct call *call, const struct msg *msg,
		      struct error *err);
int relay_from_runner(struct sandbox *sandbox, const struct msg *msg, struct error *err);

/* Cancels a call that nobody is listening to any more. */
void relay_abandon(struct sandbox *sandbox, struct call *call, enum cancel_cause cause);

/* Answers every open call in the runner's stead. */
void relay_lose_all(struct sandbox *sandbox, const struct error *cause);

bool relay_is_busy(const struct sandbox *sandbox);

/* Whether the runner has let a job outlast its timeout or its cancellation, or sits on its end. */
bool relay_is_overdue(const struct sandbox *sandbox, uint64_t now);

/* Of the calls that the runner has yet to end. UNLIMITED if there is none. */
uint64_t relay_first_due_ms(const struct sandbox *sandbox);
