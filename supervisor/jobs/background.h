/* A job that outlives its request. The supervisor reads its output, and keeps its result. */
#pragma once

#include "supervisor/jobs/backlog.h"
#include "supervisor/jobs/handle.h"
#include "supervisor/jobs/shelf.h"

struct background {
	struct handle handle; /* first, so that the one can stand for the other */
	struct call call;
	struct buffer input; /* what its request had yet to send */
	struct backlog backlog;
	uint64_t max_kept, charged;
	uint64_t read_to;  /* by read_process */
	uint64_t ended_ms; /* 0 while it runs */
	struct event *timer;
	LIST_HEAD(, exchange) watchers;

	struct shelved shelved; /* once it has ended */
	bool uses_shell;
	struct job_result result;
	struct error note; /* the result's message */
	json_t *notice;
	json_t *details; /* an adapter's, or NULL; they do not outlast this process */
	uint64_t details_size;
};

static inline struct background *background_of(struct handle *handle)
{
	return handle && handle->is_background ? (struct background *)handle : NULL;
}

/* On STARTED: takes over the exchange's job. If it returns NULL, it has answered. */
struct background *background_adopt(struct exchange *exchange, const struct msg *started,
				    bool uses_shell, uint64_t max_kept);

/* Takes the value. */
void background_describe(struct background *job, json_t *details);

/* Queues more input for it, and perhaps then ends that. */
int background_send(struct background *job, struct slice bytes, bool then_end, struct error *err);

/* As background_watch(), from an offset. The job then waits for the exchange's `read_to`. */
void background_hold(struct background *job, struct exchange *exchange, uint64_t offset,
		     exchange_action *on_wake);

/* For after `read_to` has moved; and as on_close, which background_hold() sets. */
void background_note_read(struct exchange *exchange);
void background_let_go(struct exchange *exchange);

/* For after a change to any of its members. It outlasts this process as it was last saved. */
void background_save(struct background *job);

/* Takes over the last supervisor's jobs. */
int background_restore_all(struct error *err);

/* As backlog_at(), but while more may come it holds back a character that is not yet whole. */
struct slice background_text_at(const struct background *job, uint64_t offset, size_t max,
				bool *is_stderr);

/* Sets the exchange's `watched` and on_wake, and wakes it at each change until it ends. */
void background_watch(struct background *job, struct exchange *exchange, exchange_action *on_wake);
