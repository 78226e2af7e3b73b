#include "supervisor/jobs/background.h"

#include <signal.h>

#include "common/wire/link.h"
#include "supervisor/http/reply.h"
#include "supervisor/http/server.h"
#include "supervisor/http/share.h"

#define RESULT_KEEPS_MS (24 * HOUR_MS)

/* So much of a tenant's memory stays free for its requests, and half of it for a sandbox's. */
#define HEADROOM (64 * MIB)

/* Kept however little room there is, since the last lines say why a job failed. */
#define KEPT_MIN (16 * KIB)

void watcher_start(struct watcher *watcher, struct background *job, struct exchange *exchange,
		   void (*on_change)(struct exchange *exchange))
{
	*watcher = (struct watcher){ .job = job, .exchange = exchange, .on_change = on_change };
	LIST_INSERT_HEAD(&job->watchers, watcher, entry);
}

void watcher_stop(struct watcher *watcher)
{
	if (watcher->job)
		LIST_REMOVE(watcher, entry);
	watcher->job = NULL;
}

static void tell_watchers(struct background *job)
{
	for (struct watcher *watcher = LIST_FIRST(&job->watchers), *next; watcher; watcher = next) {
		next = LIST_NEXT(watcher, entry);
		watcher->on_change(watcher->exchange);
	}
}

static void charge(struct background *job, uint64_t size)
{
	share_release_memory(job->handle.tenant, job->handle.sandbox_id, job->charged);
	share_hold_memory(job->handle.tenant, job->handle.sandbox_id, job->charged = size);
}

static void settle_charge(struct background *job)
{
	charge(job, sizeof(*job) + job->input.capacity + job->backlog.bytes.capacity +
			    job->backlog.turns.capacity);
}

static void forget(struct background *job)
{
	for (struct watcher *watcher; (watcher = LIST_FIRST(&job->watchers));) {
		watcher_stop(watcher);
		watcher->on_change(watcher->exchange);
	}
	charge(job, 0);
	shelf_remove(&job->shelved);
	handle_unregister(&job->handle);
	backlog_done(&job->backlog);
	event_release(job->timer);
	json_decref(job->notice);
	free(job);
}

static void shelve(struct background *job)
{
	struct shelf *shelf = shelf_add(&job->shelved, job, job->handle.tenant,
					job->handle.sandbox_id, backlog_size(&job->backlog));

	if (!shelf)
		forget(job);
	while (shelf && (job = shelf_surplus(shelf)))
		forget(job);
}

/* As for a stream, a tenant who is over its share of our time waits for its credit. */
static void return_credit(struct background *job)
{
	uint64_t delay_ms = share_delay_ms(job->handle.tenant);

	if (delay_ms)
		timer_set(job->timer, delay_ms);
	else
		share_expect_output(job->handle.tenant, call_return_credit(&job->call));
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct background *job = context;

	(job->has_ended ? forget : return_credit)(job);
}

static void on_output(struct background *job, const struct msg *msg)
{
	struct error no_room;
	bool may_grow = share_check_memory(job->handle.tenant, "", HEADROOM, &no_room) == 0 &&
			share_check_memory(job->handle.tenant, job->handle.sandbox_id, HEADROOM / 2,
					   &no_room) == 0;
	uint64_t most = may_grow ? job->max_kept : MAX(backlog_size(&job->backlog), KEPT_MIN);

	backlog_add(&job->backlog, msg->data.stream == STREAM_STDERR, msg->data.bytes,
		    MIN(most, job->max_kept));
	job->result.written[msg->data.stream == STREAM_STDERR] += msg->data.bytes.size;
	return_credit(job);
}

static void on_end(struct background *job, const struct msg *msg)
{
	/* The broker drops a call whose key is revoked, or whose input is too long. */
	job->result.status = JOB_CANCELLED;
	job->result.signal = SIGKILL;
	if (msg->type == MSG_RESULT)
		job->result = msg->result;
	error_set(&job->note, ERR_UNAVAILABLE, "%s",
		  msg->type == MSG_ERROR ? msg->error.message : msg->result.message);
	job->result.message = job->note.message;
	job->has_ended = true;
	buffer_shrink(&job->backlog.bytes);
	buffer_shrink(&job->backlog.turns);
	job->call.input = (struct slice){ 0 };
	buffer_done(&job->input);
	handle_end_input(&job->handle);
	timer_set(job->timer, RESULT_KEEPS_MS);
}

static void on_message(void *owner, const struct msg *msg)
{
	struct background *job = owner;

	if (msg->type == MSG_CREDIT && job->handle.feeder)
		exchange_wake(job->handle.feeder);
	else if (msg->type == MSG_DATA)
		on_output(job, msg);
	else if (msg_ends_call(msg->type))
		on_end(job, msg);
	settle_charge(job);
	tell_watchers(job);
	if (job->has_ended)
		shelve(job);
}

struct background *background_adopt(struct exchange *exchange, const struct job_request *request,
				    const struct msg *started)
{
	struct background *job = calloc(1, sizeof(*job));
	struct slice unsent = exchange->call.input;

	if (!job || !(job->timer = evtimer_new(server_loop(), on_timer, job)) ||
	    buffer_append(&job->input, unsent.bytes, unsent.size) < 0) {
		event_release(job ? job->timer : NULL);
		free(job);
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
		return NULL;
	}
	handle_register(&job->handle, exchange, request, started);
	call_move(&exchange->call, &job->call, on_message, job);
	job->handle.call = &job->call;
	job->call.input = buffer_slice(&job->input);
	job->max_kept = started->started.max_kept;
	settle_charge(job);
	return job;
}

struct slice background_text_at(const struct background *job, uint64_t offset, size_t max,
				bool *is_stderr)
{
	struct slice text = backlog_at(&job->backlog, offset, is_stderr);
	bool may_go_on = text.size > max ||
			 (!job->has_ended && offset + text.size == backlog_end(&job->backlog));

	text.size = MIN(text.size, max);
	if (may_go_on)
		text.size -= utf8_unfinished(text.bytes, text.size);
	return text;
}
