#include "supervisor/jobs/background.h"

#include <signal.h>

#include "common/wire/link.h"
#include "supervisor/http/reply.h"
#include "supervisor/http/server.h"
#include "supervisor/http/share.h"
#include "supervisor/jobs/saved.h"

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
	charge(job, sizeof(*job) + job->input.capacity + backlog_size(&job->backlog));
}

static int save(const struct background *job, struct error *err)
{
	const struct handle *handle = &job->handle;
	const struct saved_job saved = {
		.id = handle->id,
		.sandbox_name = handle->sandbox_name,
		.command = handle->command,
		.notice = json_string_value(job->notice),
		.started_unix_ms = handle->started_unix_ms,
		.ended_ms = job->ended_ms,
		.max_kept = job->max_kept,
		.output_start = job->backlog.start,
		.output_end = job->backlog.end,
		.read_to = job->read_to,
		/* What is unsent would be lost with us, so it counts as one that never arrived. */
		.inputs = job->call.inputs + (job->call.input.size > 0),
		.has_terminal = handle->has_terminal,
		.uses_shell = job->uses_shell,
		.input_stays_open = handle->input_stays_open,
		.is_cancelled = job->call.is_cancelled,
		.result = job->result,
	};

	return saved_update(&job->backlog,
			    &(struct msg){ MSG_SAVED_JOB, .sandbox = handle->sandbox_id,
					   .tenant = handle->tenant, .saved_job = saved },
			    err);
}

void background_save(struct background *job)
{
	struct error no_memory;

	save(job, &no_memory);
}

static void on_sent(void *job)
{
	background_save(job);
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
	saved_end(&job->backlog);
	buffer_done(&job->input);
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
	background_save(job);
	backlog_free_dropped(&job->backlog);
	return_credit(job);
}

static void take_result(struct background *job, const struct job_result *result, uint64_t ended_ms)
{
	job->result = *result;
	error_set(&job->note, ERR_UNAVAILABLE, "%s", result->message);
	job->result.message = job->note.message;
	job->ended_ms = ended_ms;
	job->has_ended = ended_ms != 0;
	if (job->has_ended)
		timer_set(job->timer, RESULT_KEEPS_MS - MIN(now_ms() - ended_ms, RESULT_KEEPS_MS));
}

static void on_end(struct background *job, const struct msg *msg)
{
	struct job_result result = msg->result;

	/* The core drops a call whose key is revoked or whose input is too long, or has lost it. */
	if (msg->type == MSG_ERROR &&
	    (msg->error.code == ERR_NOT_FOUND || msg->error.code == ERR_UNAVAILABLE))
		result = (struct job_result){ JOB_SANDBOX_LOST, .message = msg->error.message };
	else if (msg->type == MSG_ERROR)
		result = (struct job_result){ JOB_CANCELLED, .signal = SIGKILL,
					      .message = msg->error.message };
	/* What the core makes up counts only the output since it last had a new reader. */
	for (size_t i = 0; i < COUNT(result.written); i++)
		result.written[i] = MAX(result.written[i], job->result.written[i]);
	take_result(job, &result, now_ms());
	job->call.input = (struct slice){ 0 };
	buffer_done(&job->input);
	handle_end_input(&job->handle);
	background_save(job);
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

static struct background *new_job(void)
{
	struct background *job = calloc(1, sizeof(*job));

	if (job && (job->timer = evtimer_new(loop, on_timer, job)))
		return job;
	free(job);
	return NULL;
}

struct background *background_adopt(struct exchange *exchange, const struct job_request *request,
				    const struct msg *started)
{
	struct background *job = new_job();
	struct slice unsent = exchange->call.input;
	struct error err;

	error_no_memory(&err);
	if (!job || saved_begin(&job->backlog, &err) < 0) {
		event_release(job ? job->timer : NULL);
		free(job);
		reply_error(exchange, &err);
		return NULL;
	}
	handle_register(&job->handle, exchange, request, started);
	job->call = exchange->call;
	job->max_kept = started->started.max_kept;
	if (buffer_append(&job->input, unsent.bytes, unsent.size) < 0 || save(job, &err) < 0) {
		forget(job);
		reply_error(exchange, &err);
		return NULL;
	}
	call_move(&exchange->call, &job->call, on_message, job);
	job->handle.call = &job->call;
	job->call.input = buffer_slice(&job->input);
	job->call.on_sent = on_sent;
	settle_charge(job);
	return job;
}

static int ask_for_the_rest(struct background *job, const struct saved_job *saved,
			    struct error *err)
{
	const struct msg request = { MSG_ADOPT, .sandbox = job->handle.sandbox_id,
				     .adoption = { saved->id, saved->output_end, saved->inputs } };

	if (call_open(&job->call, request, on_message, job, err) < 0)
		return -1;
	job->call.inputs = saved->inputs;
	job->call.on_sent = on_sent;
	if (saved->is_cancelled)
		call_send(&job->call, (struct msg){ MSG_CANCEL, .cancel_cause = CANCEL_KILL });
	return 0;
}

static int restore(const struct msg *msg, uint64_t backlog_base, struct error *err)
{
	const struct saved_job *saved = &msg->saved_job;
	struct background *job = new_job();

	if (!job)
		return error_no_memory(err);
	handle_restore(&job->handle, msg, &job->call);
	job->backlog = (struct backlog){ backlog_base, saved->output_start, saved->output_end };
	job->notice = *saved->notice ? json_lossy_text(saved->notice) : NULL;
	job->max_kept = saved->max_kept;
	job->read_to = saved->read_to;
	job->uses_shell = saved->uses_shell;
	take_result(job, &saved->result, saved->ended_ms);
	settle_charge(job);
	if (!job->has_ended)
		return ask_for_the_rest(job, saved, err);
	shelve(job);
	return 0;
}

int background_restore_all(struct error *err)
{
	if (saved_open(restore, err) < 0)
		return -1;
	calls_release_unadopted();
	return 0;
}

struct slice background_text_at(const struct background *job, uint64_t offset, size_t max,
				bool *is_stderr)
{
	struct slice text = backlog_at(&job->backlog, offset, is_stderr);
	bool may_go_on =
		text.size > max || (!job->has_ended && offset + text.size == job->backlog.end);

	text.size = MIN(text.size, max);
	if (may_go_on)
		text.size -= utf8_unfinished(text.bytes, text.size);
	return text;
}
