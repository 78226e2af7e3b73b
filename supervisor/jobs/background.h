/* A job that outlives its request. The supervisor reads its output, and keeps its result. */
#pragma once

#include "supervisor/jobs/backlog.h"
#include "supervisor/jobs/handle.h"
#include "supervisor/jobs/shelf.h"

/* Someone who waits for a job's output or its end. Zero is one that does not. */
struct watcher {
	LIST_ENTRY(watcher) entry;
	struct background *job; /* NULL again if the job is forgotten */
	struct exchange *exchange;
	void (*on_change)(struct exchange *exchange);
};

struct background {
	struct handle handle; /* first, so that the one can stand for the other */
	struct call call;
	struct buffer input; /* what its request had yet to send */
	struct backlog backlog;
	uint64_t max_kept, charged;
	uint64_t read_to; /* by read_process */
	uint64_t ended_ms;
	struct event *timer;
	LIST_HEAD(, watcher) watchers;

	struct shelved shelved; /* once it has ended */
	bool has_ended, uses_shell;
	struct job_result result;
	struct error note; /* the result's message */
	json_t *notice;
};

static inline struct background *background_of(struct handle *handle)
{
	return handle && handle->is_background ? (struct background *)handle : NULL;
}

/* On STARTED: takes over the exchange's call. If it returns NULL, it has answered. */
struct background *background_adopt(struct exchange *exchange, const struct job_request *request,
				    const struct msg *started);

/* For after a change to any of its members. It outlasts this process as it was last saved. */
void background_save(struct background *job);

/* Takes over the last supervisor's jobs. */
int background_restore_all(struct error *err);

/* As backlog_at(), but while more may come it holds back a character that is not yet whole. */
struct slice background_text_at(const struct background *job, uint64_t offset, size_t max,
				bool *is_stderr);

void watcher_start(struct watcher *watcher, struct background *job, struct exchange *exchange,
		   void (*on_change)(struct exchange *exchange));
/* Safe to repeat, and from within on_change. */
void watcher_stop(struct watcher *watcher);
