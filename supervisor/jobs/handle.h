/* What lets other requests find a job and reach it. */
#pragma once

#include "common/wire/limits.h"
#include "supervisor/http/exchange.h"

struct handle {
	TAILQ_ENTRY(handle) entry;
	char id[ID_LENGTH + 1]; /* empty unless it is registered */
	uint64_t tenant;
	char sandbox_id[NAME_MAX_LENGTH + 1], sandbox_name[NAME_MAX_LENGTH + 1];
	char command[JOB_SUMMARY_MAX]; /* the start of it, for listings */
	uint64_t started_unix_ms;
	uint64_t pid; /* of a background job, in its sandbox; or 0 */

	struct call *call; /* closed once the job has ended */
	bool is_background, has_terminal, input_stays_open;
	uint64_t max_input;      /* 0 if only the core knows, as after a restart */
	struct exchange *feeder; /* the request that is writing its input, or NULL */
};

/* The oldest come first. */
extern TAILQ_HEAD(handles, handle) handles;

/* With no sandbox's id, that is known only by what the caller called it, until handle_place(). */
void handle_register(struct handle *handle, const char *id, const char *sandbox_id,
		     const char *sandbox_name);

/* Whether it is in the sandbox that this SANDBOX describes, whoever's that is. */
bool handle_place(struct handle *handle, const struct msg *sandbox);

/* The job is over. */
void handle_end_input(struct handle *handle);

/* Safe to repeat, and on one that was never registered. */
void handle_unregister(struct handle *handle);

/* Whether it is the caller's, and in the exchange's sandbox. */
bool handle_is_callers(const struct exchange *exchange, const struct handle *handle);

/* NULL if the caller has none by that id in the exchange's sandbox. */
struct handle *handle_find(const struct exchange *exchange, const char *id);

/* Whether the path names another tenant's job. */
bool handle_is_anothers(const struct exchange *exchange);

/* Whoever's it is. */
bool handle_is_running(const char *id);
