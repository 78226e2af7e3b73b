#include "supervisor/jobs/background.h"

#include <signal.h>
#include <stdio.h>

#include "supervisor/http/reply.h"
#include "supervisor/http/share.h"
#include "supervisor/jobs/saved.h"

#define RESULT_KEEPS_MS (24 * HOUR_MS)

/* So much of a tenant's memory stays free for its requests, and half of it for a sandbox's. */
#define HEADROOM (64 * MIB)

/* Kept however little room there is, since the last lines say why a job failed. */
#define KEPT_MIN (16 * KIB)

void background_watch(struct background *job, struct exchange *exchange, exchange_action *on_wake)
{
	exchange->watched = job;
	exchange->on_wake = on_wake;
	LIST_INSERT_HEAD(&job->watchers, exchange, watcher);
}

static void settle_charge(struct background *job)
{
	share_set_memory(job->handle.tenant, job->handle.sandbox_id, &job->charged,
			 sizeof(*job) + job->details_size + job->input.capacity +
				 backlog_size(&job->backlog));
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
		.pid = handle->pid,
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
	struct exchange *exchange;

	LIST_FOREACH(exchange, &job->watchers, watcher) {
		exchange->watched = NULL;
		exchange_wake(exchange);
	}
	share_set_memory(job->handle.tenant, job->handle.sandbox_id, &job->charged, 0);
	shelf_remove(&job->shelved);
	handle_unregister(&job->handle);
	saved_end(&job->backlog);
	buffer_done(&job->input);
	event_release(job->timer);
	json_decref(job->notice);
	json_decref(job->details);
	free(job);
}

static void shelve(struct background *job)
{
	shelf_add(&job->shelved, &job->handle, backlog_size(&job->backlog));
	for (struct handle *surplus; (surplus = shelf_surplus(&job->shelved));)
		forget(background_of(surplus));
}

static bool is_held(const struct background *job)
{
	const struct exchange *exchange;

	LIST_FOREACH(exchange, &job->watchers, watcher)
		if (exchange->holds_job)
			break;
	return exchange;
}

/* How much the slowest of those who hold it has yet to read. */
static uint64_t held_size(const struct background *job)
{
	const struct exchange *exchange;
	uint64_t size = 0;

	LIST_FOREACH(exchange, &job->watchers, watcher)
		if (exchange->holds_job)
			size = MAX(size, job->backlog.end - exchange->read_to);
	return size;
}

/* As for a stream, a tenant who is over its share of our time waits for its credit. */
static void return_credit(struct background *job)
{
	uint64_t delay_ms = job->ended_ms || held_size(job) > DATA_MAX
				    ? 0
				    : share_return_credit(job->handle.tenant, &job->call);

	if (delay_ms)
		timer_set(job->timer, delay_ms);
}

void background_note_read(struct exchange *exchange)
{
	if (exchange->watched)
		return_credit(exchange->watched);
}

void background_let_go(struct exchange *exchange)
{
	exchange->holds_job = false;
	background_note_read(exchange);
}

void background_hold(struct background *job, struct exchange *exchange, uint64_t offset,
		     exchange_action *on_wake)
{
	exchange->read_to = offset;
	exchange->holds_job = true;
	exchange->on_close = background_let_go;
	background_watch(job, exchange, on_wake);
}

void background_describe(struct background *job, json_t *details)
{
	job->details = details;
	job->details_size = json_weigh(details);
	settle_charge(job);
}

int background_send(struct background *job, struct slice bytes, bool then_end, struct error *err)
{
	struct buffer *input = &job->input;

	if (!job->handle.input_stays_open || job->handle.feeder)
		return error_set(err, ERR_CONFLICT, "the job's stdin is %s",
				 job->handle.feeder ? "being written by another request"
						    : "closed");
	if (share_check_memory(job->handle.tenant, job->handle.sandbox_id, bytes.size, err) < 0)
		return -1;
	buffer_consume(input, buffer_size(input) - job->call.input.size);

	int result = buffer_append(input, bytes.bytes, bytes.size) < 0 ? error_no_memory(err) : 0;

	job->handle.input_stays_open = !then_end;
	call_feed(&job->call, buffer_slice(input), then_end);
	settle_charge(job);
	return result;
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct background *job = context;

	(job->ended_ms ? forget : return_credit)(job);
}

static void on_output(struct background *job, const struct msg *msg)
{
	struct error no_room;
	bool may_grow = share_check_memory(job->handle.tenant, "", HEADROOM, &no_room) == 0 &&
			share_check_memory(job->handle.tenant, job->handle.sandbox_id, HEADROOM / 2,
					   &no_room) == 0;
	uint64_t most = may_grow ? job->max_kept : MAX(backlog_size(&job->backlog), KEPT_MIN);

	backlog_add(&job->backlog, msg->data.stream == STREAM_STDERR, msg->data.bytes,
		    MAX(MIN(most, job->max_kept),
			is_held(job) ? MIN(held_size(job) + msg->data.bytes.size + UTF8_CHAR_MAX,
					   KEPT_OUTPUT_MAX)
				     : 0));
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
	if (ended_ms)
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
	struct exchange *exchange;

	if (msg->type == MSG_CREDIT && job->handle.feeder)
		exchange_wake(job->handle.feeder);
	else if (msg->type == MSG_DATA)
		on_output(job, msg);
	else if (msg_ends_call(msg->type))
		on_end(job, msg);
	settle_charge(job);
	LIST_FOREACH(exchange, &job->watchers, watcher)
		exchange_wake(exchange);
	if (job->ended_ms)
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

struct background *background_adopt(struct exchange *exchange, const struct msg *started,
				    bool uses_shell, uint64_t max_kept)
{
	struct background *job = new_job();
	struct slice unsent = exchange->call.input;
	struct error err;

	error_no_memory(&err);
	if (!job) {
		reply_error(exchange, &err);
		return NULL;
	}
	job->handle = *exchange->handle;
	job->handle.call = &job->call;
	job->handle.pid = started->started.pid;
	handle_register(&job->handle, started->started.job_id, started->started.sandbox_id,
			started->started.sandbox_name);
	job->call = exchange->call;
	job->notice = exchange->notice ? json_lossy_text(exchange->notice) : NULL;
	job->max_kept = MIN(started->started.max_kept, max_kept);
	job->uses_shell = uses_shell;
	if (buffer_append(&job->input, unsent.bytes, unsent.size) < 0 ||
	    saved_begin(&job->backlog, &err) < 0 || save(job, &err) < 0) {
		forget(job);
		reply_error(exchange, &err);
		return NULL;
	}
	/* The core ends a one-shot sandbox with its job. */
	exchange->owns_sandbox = false;
	call_move(&exchange->call, &job->call, on_message, job);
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
	job->handle = (struct handle){ .tenant = msg->tenant,
				       .started_unix_ms = saved->started_unix_ms,
				       .pid = saved->pid,
				       .call = &job->call,
				       .is_background = true,
				       .has_terminal = saved->has_terminal,
				       .input_stays_open = saved->input_stays_open };
	snprintf(job->handle.command, sizeof(job->handle.command), "%s", saved->command);
	handle_register(&job->handle, saved->id, msg->sandbox, saved->sandbox_name);
	job->backlog = (struct backlog){ backlog_base, saved->output_start, saved->output_end };
	job->notice = *saved->notice ? json_lossy_text(saved->notice) : NULL;
	job->max_kept = saved->max_kept;
	job->read_to = saved->read_to;
	job->uses_shell = saved->uses_shell;
	take_result(job, &saved->result, saved->ended_ms);
	settle_charge(job);
	if (!job->ended_ms)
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
		text.size > max || (!job->ended_ms && offset + text.size == job->backlog.end);

	text.size = MIN(text.size, max);
	if (may_go_on)
		text.size -= utf8_unfinished(text.bytes, text.size);
	return text;
}
