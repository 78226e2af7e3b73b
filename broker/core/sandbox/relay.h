/* Passes jobs and transfers between the supervisor and a runner, holding both to the rules. */
#pragma once

#include "broker/core/sandbox/sandbox.h"

/* Takes EXEC or FILE. Unless it fails, the client is answered from here on, perhaps at once. */
int relay_open(struct sandbox *sandbox, const struct caller *caller, const struct msg *request,
	       struct waiter *client, struct call **opened, struct error *err);

/* These return -1 if the sender broke the protocol. */
int relay_from_client(struct call *call, const struct msg *msg, struct error *err);
int relay_from_runner(struct sandbox *sandbox, const struct msg *msg, struct error *err);

/* Cancels a call that nobody is listening to any more. */
void relay_abandon(struct call *call, enum cancel_cause cause);

/* The supervisor has gone. A background job waits for the next, and any other is abandoned. */
void relay_lose_client(struct call *call, enum cancel_cause cause);

/* Takes ADOPT. NULL if no such job waits. */
struct call *relay_adopt(const struct msg *request, struct waiter *client);
void relay_release(const struct msg *request);

/* Takes a SAVED_CALL, in a sandbox whose runner is being resynchronized. */
int relay_restore(struct sandbox *sandbox, uint64_t slot, const struct saved_call *saved,
		  struct error *err);

/* Answers every open call in the runner's stead. */
void relay_lose_all(struct sandbox *sandbox, const struct error *cause);

bool relay_is_busy(const struct sandbox *sandbox);
bool relay_is_paused(const struct sandbox *sandbox);
bool relay_has_background_job(const struct sandbox *sandbox);

/* Any call but a forwarded connection, or a background job that has no timeout. */
bool relay_has_work_to_finish(const struct sandbox *sandbox);

/* Sends SIGTERM to each background job, and cancels each forwarded connection. */
void relay_terminate_background(struct sandbox *sandbox);

/* Whether the runner has let a job outlast its timeout or its cancellation, or sits on its end. */
bool relay_is_overdue(const struct sandbox *sandbox, uint64_t now);

/* Of the calls that the runner has yet to end. UNLIMITED if there is none. */
uint64_t relay_first_due_ms(const struct sandbox *sandbox);

/* Called when the job of a one-shot sandbox has ended so. */
extern void (*relay_on_last_job)(struct sandbox *sandbox, enum job_status status);
