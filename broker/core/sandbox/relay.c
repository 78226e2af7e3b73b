/* Runs in the core, and distrusts both sides. It counts the bytes and never looks at them. */
#include "broker/core/sandbox/relay.h"

#include <signal.h>
#include <stdio.h>

#include "broker/core/accounts/quota.h"
#include "broker/core/sandbox/events.h"
#include "broker/core/sandbox/saved.h"
#include "broker/core/sandbox/starters.h"
#include "broker/policy/decide.h"
#include "common/wire/codec.h"

#define FOR_EACH_CALL(call, sandbox)                                                               \
	for (struct call *const *at = (sandbox)->calls; at < (sandbox)->calls + RUNNER_CALLS_MAX;  \
	     at++)                                                                                 \
		if (((call) = *at))

void (*relay_on_last_job)(struct sandbox *sandbox, enum job_status status);

/* How long a runner gets to kill a job. Each process needs some of the sandbox's CPU to die. */
static uint64_t grace_ms(const struct sandbox *sandbox)
{
	const struct limits *limits = &sandbox->config.limits;

	return 10 * SECOND_MS + MIN(limits->pids * 5000 / limits->millicpus, 110 * SECOND_MS);
}

static void to_runner(struct call *call, struct msg msg)
{
	struct error err;

	msg.id = call->slot;
	msg.key = NULL;
	if (!buffer_size(&call->held))
		link_send(call->sandbox->runner, &msg);
	/* Its sandbox is then ended as overdue, rather than let a message go missing. */
	else if (buffer_size(&call->held) > 2 * FRAME_MAX ||
		 msg_encode(&msg, &call->held, &err) < 0)
		call->deadline_ms = 0;
}

static int find_free_slot(struct sandbox *sandbox, const struct msg *request, struct error *err)
{
	uint64_t tool = request->type == MSG_EXEC ? request->job.tool : TOOL_NONE;
	bool restores = request->type == MSG_FILE && request->file.op == FILE_RESTORE;

	/* A tool's caller can wait for a lost sandbox's replacement, since nothing has been run. */
	if ((!sandbox->was_ready && !restores) || (tool && sandbox->state == SANDBOX_LOST))
		return error_set(err, ERR_CONFLICT, "the sandbox is still %s",
				 sandbox->state == SANDBOX_QUEUED ? "waiting for room"
								  : "starting");
	if (tool == TOOL_RUN_CODE && !sandbox->is_one_shot)
		return error_set(err, ERR_DENIED, "run_code needs a fresh sandbox");
	/* Until its exec a child is a copy of the runner, with what earlier jobs left in memory. */
	if (sandbox->resets && relay_is_busy(sandbox))
		return error_set(err, ERR_DENIED,
				 "a sandbox that is used again takes one call at a time");
	for (size_t i = 0; i < COUNT(sandbox->calls); i++)
		if (!sandbox->calls[i])
			return (int)i;
	return error_set(err, ERR_OVER_QUOTA,
			 "the sandbox has its limit of %d jobs and transfers at once",
			 RUNNER_CALLS_MAX);
}

static void add_call(struct call *call)
{
	struct sandbox *sandbox = call->sandbox;

	sandbox->calls[call->slot] = call;
	call->deadline_ms = MAX(call->due_ms, now_ms()) + grace_ms(sandbox);
	if (call->due_ms < now_ms() + PING_INTERVAL_MS)
		sandbox_look_again(sandbox);
	if (!call->has_ended)
		account_count(sandbox->account, COUNTER_JOBS, 1);
}

static void free_call(struct call *call)
{
	call->sandbox->calls[call->slot] = NULL;
	call->sandbox->used_ms = now_ms();
	saved_forget_call(call);
	store_cancel(&call->wait);
	buffer_done(&call->held);
	free(call);
}

static void settle(struct call *call, struct msg ending, bool needs_line)
{
	struct account *account = call->sandbox->account;

	/* The caller first, so that its answer is written before the line is. */
	waiters_answer(&call->client, ending);
	if (!call->has_ended && needs_line)
		audit_result(call, &ending);
	if (!call->has_ended)
		account_count(account, COUNTER_JOBS, -1);
	if (!call->has_ended && call->is_job && ending.type == MSG_RESULT) {
		/* The runner's figure goes into the host's sum, so it is held to what could be
		 * true. */
		uint64_t most_ms = (now_ms() - call->started_ms + SECOND_MS) *
				   (call->sandbox->config.limits.millicpus / 1000 + 1);

		if (!call->is_background && !call->is_connection)
			account_note_duration(COUNTER_JOB_MS, now_ms() - call->started_ms);
		account_count(account, COUNTER_ENDED + ending.result.status, 1);
		account_count(account, COUNTER_CPU_MS, (int64_t)MIN(ending.result.cpu_ms, most_ms));
	}
	call->has_ended = true;
	call->status =
		ending.type == MSG_RESULT ? (enum job_status)ending.result.status : JOB_CANCELLED;
}

static void close_call(struct call *call)
{
	struct sandbox *sandbox = call->sandbox;
	enum job_status status = call->status;
	bool is_last = sandbox->is_one_shot && call->is_job;

	if (call->is_background)
		to_runner(call, (struct msg){ .type = MSG_RELEASE });
	free_call(call);
	if (is_last)
		relay_on_last_job(sandbox, status);
}

static void say_started(struct call *call, uint64_t pid)
{
	const struct sandbox *sandbox = call->sandbox;

	waiters_answer(&call->client,
		       (struct msg){ MSG_STARTED, .started = { sandbox->id, sandbox->name, call->id,
							       sandbox_rules(sandbox)->max_output,
							       call->max_input, pid } });
}

static void on_logged(void *owner, struct store_outcome outcome)
{
	struct call *call = owner;
	struct sandbox *sandbox = call->sandbox;

	if (outcome.failure) {
		account_count(sandbox->account, COUNTER_REFUSED + outcome.failure->code, 1);
		settle(call, msg_of_error(0, outcome.failure), !outcome.is_unwritten);
		free_call(call);
		return;
	}
	link_send_frames(sandbox->runner, buffer_slice(&call->held));
	buffer_done(&call->held);
	if (call->takes_notice && sandbox->notice) {
		waiters_answer(&call->client,
			       (struct msg){ MSG_NOTICE, .has_stopped = sandbox->is_resumed,
					     .text = sandbox->notice });
		free(sandbox->notice);
		sandbox->notice = NULL;
		saved_update(sandbox);
	}
	/* A background job's caller is told only once the runner has it. */
	if (!call->is_job || (*call->id && !call->pending_adoptions))
		say_started(call, 0);
}

int relay_open(struct sandbox *sandbox, const struct caller *caller, const struct msg *request,
	       struct waiter *client, struct call **opened, struct error *err)
{
	const struct profile *profile = sandbox_rules(sandbox);
	bool is_job = request->type == MSG_EXEC;
	int slot = find_free_slot(sandbox, request, err);
	const char *names[SECRETS_IN_FORCE_MAX];
	struct msg run = *request;
	const struct job_request *job = is_job ? &run.job : &(struct job_request){ 0 };
	struct call *call;

	run.type = is_job ? MSG_RUN_JOB : MSG_RUN_FILE;
	run.id = (uint64_t)slot;
	if (is_job) {
		run.job.is_last = sandbox->is_one_shot;
		run.job.sandbox_env = sandbox->attributes.env;
		run.job.secret_names = sandbox_secret_names(sandbox, NULL, names);
		run.job.authority =
			run.job.secret_names.count ? core.server.authority.certificate : "";
	}
	if (slot < 0 ||
	    (is_job ? decide_job(profile, &run.job, err) : decide_file(profile, &run.file, err)) <
		    0 ||
	    quota_check_job(sandbox->account, err) < 0 ||
	    (is_job && starters_add(sandbox, caller, &run.job.starter, err) < 0))
		return -1;
	if (!(call = malloc(sizeof(*call))))
		return error_no_memory(err);
	*call = (struct call){
		.sandbox = sandbox,
		.slot = run.id,
		.is_job = is_job,
		.is_connection = job->port,
		.is_background = job->is_background,
		.pending_adoptions = job->is_background,
		.takes_notice = is_job && !job->port,
		.takes_input = is_job ? job->has_input : file_op_takes_input(run.file.op),
		.number = sandbox->call_count + 1,
		.starter = job->starter,
		.pauses = !is_job && file_op_pauses(run.file.op),
		.max_input = is_job ? profile->max_stream : run.file.max_bytes,
		.max_output = is_job ? job->max_output : run.file.max_bytes,
		.started_ms = now_ms(),
		.due_ms =
			MIN(now_ms() + (is_job ? job->timeout_ms : run.file.timeout_ms), UNLIMITED),
	};
	if (job->streamed)
		random_id(call->id);
	if (msg_encode(&run, &call->held, err) < 0 || audit_call(caller, call, &run, err) < 0) {
		free_call(call);
		return -1;
	}
	sandbox->call_count++;
	add_call(*opened = call);
	saved_update_call(call);
	if (call->is_background)
		saved_begin(sandbox);
	waiters_add(&call->client, client);
	store_await(&call->wait, on_logged, call);
	return 0;
}

static void cancel(struct call *call, enum cancel_cause cause)
{
	if (!call->is_cancelled) {
		call->cancel_cause = cause;
		to_runner(call, (struct msg){ .type = MSG_CANCEL });
	}
	call->is_cancelled = true;
	call->due_ms = MIN(call->due_ms, now_ms());
	sandbox_look_again(call->sandbox);
	call->deadline_ms = MIN(call->deadline_ms, now_ms() + grace_ms(call->sandbox));
}

/* Once the job is over, each piece of credit gives the runner time to spend it. */
static void expect_output(struct call *call)
{
	if (call->is_over)
		call->deadline_ms = now_ms() + grace_ms(call->sandbox);
}

/* With no reader left, we return the credit, or the runner could never finish. */
static void discard_output(struct call *call)
{
	uint64_t credit = window_collect(&call->output);

	if (!credit)
		return;
	to_runner(call, (struct msg){ .type = MSG_CREDIT, .credit = credit });
	expect_output(call);
}

/* What the last reader was sent may have been lost with it, so all counts start afresh. */
static void adopt(struct call *call, const struct msg *request)
{
	call->input = call->output = (struct window){ 0 };
	call->output_bytes[0] = call->output_bytes[1] = 0;
	call->earlier_output = request->adoption.offset;
	call->is_detached = call->is_over = call->is_cancelled = false;
	call->was_adopted = call->takes_input = true;
	call->pending_adoptions++;
	call->deadline_ms = MAX(call->deadline_ms, now_ms() + grace_ms(call->sandbox));
	to_runner(call, *request);
}

void relay_abandon(struct call *call, enum cancel_cause cause)
{
	if (call->has_ended) {
		close_call(call);
		return;
	}
	/* The last core may have died before it released an earlier job of this slot. */
	if (call->is_background || call->is_detached)
		to_runner(call, (struct msg){ .type = MSG_RELEASE });
	call->is_background = false;
	if (call->is_detached)
		adopt(call, &(struct msg){ .type = MSG_ADOPT });
	cancel(call, cause);
	discard_output(call);
}

void relay_lose_client(struct call *call, enum cancel_cause cause)
{
	if (call->is_background)
		call->is_detached = true;
	else
		relay_abandon(call, cause);
}

static struct call *find_detached(const struct msg *request)
{
	const struct sandbox *sandbox;
	struct call *call;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (streq(sandbox->id, request->sandbox))
			FOR_EACH_CALL(call, sandbox)
				if (call->is_detached && streq(call->id, request->adoption.job_id))
					return call;
	return NULL;
}

struct call *relay_adopt(const struct msg *request, struct waiter *client)
{
	struct call *call = find_detached(request);

	if (call) {
		waiters_add(&call->client, client);
		adopt(call, request);
	}
	return call;
}

void relay_release(const struct msg *request)
{
	const struct sandbox *sandbox;
	struct call *call = find_detached(request);

	if (call)
		relay_abandon(call, CANCEL_SUPERVISOR_EXIT);
	if (*request->adoption.job_id)
		return;
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		FOR_EACH_CALL(call, sandbox)
			if (call->is_detached)
				relay_abandon(call, CANCEL_SUPERVISOR_EXIT);
}

int relay_restore(struct sandbox *sandbox, uint64_t slot, const struct saved_call *saved,
		  struct error *err)
{
	struct call *call = malloc(sizeof(*call));

	if (!call)
		return error_no_memory(err);
	*call = (struct call){ .sandbox = sandbox,
			       .slot = slot,
			       .is_job = saved->is_job,
			       .is_background = saved->is_background,
			       .is_detached = true,
			       .has_ended = saved->has_ended,
			       .number = saved->number,
			       .starter = saved->starter,
			       .max_input = saved->max_input,
			       .max_output = saved->max_output,
			       .started_ms = saved->started_ms,
			       .due_ms = saved->due_ms };
	snprintf(call->id, sizeof(call->id), "%s", saved->job_id);
	add_call(call);
	if (!call->is_background)
		relay_abandon(call, CANCEL_RESTART);
	return 0;
}

static bool admit_input(struct call *call, size_t size)
{
	struct error refusal;

	call->input_bytes += size;
	if (call->input_bytes <= call->max_input)
		return true;
	error_set(&refusal, ERR_TOO_LARGE, "the input is over this profile's max_stream of %s",
		  QUANTITY(UNIT_BYTES, call->max_input));
	waiters_answer(&call->client, msg_of_error(0, &refusal));
	relay_abandon(call, CANCEL_MAX_STREAM);
	return false;
}

/* For the log alone: it is the supervisor that decides who may reach an open call. */
static struct credential sender_of(const struct sandbox *sandbox, const struct msg *msg)
{
	struct caller caller;
	struct error unknown;

	if (caller_identify(msg->key, &caller, &unknown) < 0 || caller.account != sandbox->account)
		return (struct credential){ 0 };
	return caller.credential;
}

int relay_from_client(struct call *call, const struct msg *msg, struct error *err)
{
	bool is_valid = true;

	if (msg->type == MSG_CANCEL) {
		if (!call->is_cancelled && msg->cancel_cause == CANCEL_KILL)
			call->killer = sender_of(call->sandbox, msg);
		cancel(call, (enum cancel_cause)msg->cancel_cause);
		return 0;
	}
	if (msg->type == MSG_DATA)
		is_valid = call->takes_input && msg->data.stream == STREAM_STDIN &&
			   window_spend(&call->input, msg->data.bytes.size);
	else if (msg->type == MSG_END_INPUT)
		is_valid = call->takes_input;
	else if (msg->type == MSG_CREDIT)
		is_valid = window_refill(&call->output, msg->credit);
	else if (msg->type == MSG_RESIZE)
		is_valid = call->is_job;
	else
		is_valid = call->is_job && msg->signal > 0;
	if (!is_valid)
		return error_set(err, ERR_INVALID, "its %s does not fit the call",
				 msg_name(msg->type));

	if (msg->type == MSG_SIGNAL)
		audit_signal((struct credential[]){ sender_of(call->sandbox, msg) }, call,
			     msg->signal);
	call->takes_input &= msg->type != MSG_END_INPUT;
	if (msg->type == MSG_CREDIT)
		expect_output(call);
	if (msg->type != MSG_DATA || admit_input(call, msg->data.bytes.size))
		to_runner(call, *msg);
	return 0;
}

static bool accept_output(struct call *call, const struct msg *msg)
{
	if (msg->data.stream == STREAM_STDIN || !window_spend(&call->output, msg->data.bytes.size))
		return false;

	uint64_t *total = &call->output_bytes[msg->data.stream - STREAM_STDOUT];

	*total += msg->data.bytes.size;
	return *total <= call->max_output;
}

/* The table of what a runner may say about an open call. */
static bool accept_from_runner(struct call *call, const struct msg *msg)
{
	if (msg->type == MSG_DATA)
		return accept_output(call, msg);
	if (msg->type == MSG_CREDIT)
		return window_refill(&call->input, msg->credit);
	if (msg->type == MSG_DRAINING)
		return !call->is_over;
	if (msg->type == MSG_ERROR)
		return !call->is_job && msg->error.code != ERR_UNAUTHENTICATED;
	return msg->type == MSG_RESULT;
}

static void end_call(struct call *call, struct msg ending)
{
	settle(call, ending, true);
	if (call->is_background && ending.type == MSG_RESULT) {
		call->is_detached = true;
		saved_update_call(call);
	} else {
		close_call(call);
	}
}

static void on_adopted(struct call *call, const struct msg *msg)
{
	const struct error lost = { ERR_UNAVAILABLE,
				    .message = "it was lost in a restart of the server" };

	if (--call->pending_adoptions || call->is_detached)
		return;
	if (!msg->adoption.is_found)
		end_call(call, msg_of_error(0, &lost));
	else if (!call->was_adopted)
		say_started(call, msg->adoption.pid);
}

int relay_from_runner(struct sandbox *sandbox, const struct msg *msg, struct error *err)
{
	struct call *call = msg->id < RUNNER_CALLS_MAX ? sandbox->calls[msg->id] : NULL;
	bool is_unheard = call && (call->pending_adoptions || call->is_detached);

	if (!call || buffer_size(&call->held) || (!is_unheard && !accept_from_runner(call, msg)))
		return error_set(err, ERR_INVALID, "it sent %s out of turn or over a limit",
				 msg_name(msg->type));
	if (is_unheard) {
		/* The runner holds it, to send again to the next reader. */
		if (msg->type == MSG_ADOPTED && call->pending_adoptions)
			on_adopted(call, msg);
	} else if (msg->type == MSG_DRAINING) {
		call->is_over = true;
		expect_output(call);
	} else if (msg_ends_call(msg->type)) {
		end_call(call, *msg);
	} else if (LIST_EMPTY(&call->client)) {
		discard_output(call);
	} else {
		waiters_answer(&call->client, *msg);
	}
	return 0;
}

void relay_lose_all(struct sandbox *sandbox, const struct error *cause)
{
	struct call *call;

	FOR_EACH_CALL(call, sandbox) {
		struct job_result lost = { .status = JOB_SANDBOX_LOST,
					   .written = { call->output_bytes[0],
							call->output_bytes[1] },
					   .wall_ms = now_ms() - call->started_ms,
					   .message = cause->message };
		/* A streamed job's caller needs its STARTED before any result. */
		bool has_result = call->is_job && (call->was_adopted || !call->pending_adoptions) &&
				  (!*call->id || !buffer_size(&call->held));

		settle(call,
		       has_result ? (struct msg){ .type = MSG_RESULT, .result = lost }
				  : msg_of_error(0, cause),
		       true);
		free_call(call);
	}
}

bool relay_is_busy(const struct sandbox *sandbox)
{
	const struct call *call;

	FOR_EACH_CALL(call, sandbox)
		return true;
	return false;
}

bool relay_is_paused(const struct sandbox *sandbox)
{
	const struct call *call;

	FOR_EACH_CALL(call, sandbox)
		if (call->pauses)
			return true;
	return false;
}

bool relay_has_background_job(const struct sandbox *sandbox)
{
	const struct call *call;

	FOR_EACH_CALL(call, sandbox)
		if (call->is_background)
			return true;
	return false;
}

bool relay_has_work_to_finish(const struct sandbox *sandbox)
{
	const struct call *call;

	FOR_EACH_CALL(call, sandbox)
		if (!call->has_ended && !call->is_connection &&
		    (!call->is_background || call->due_ms < UNLIMITED))
			return true;
	return false;
}

void relay_terminate_background(struct sandbox *sandbox)
{
	struct call *call;

	FOR_EACH_CALL(call, sandbox) {
		if (call->is_connection) {
			cancel(call, CANCEL_RESTART);
		} else if (call->is_background && !call->has_ended) {
			audit_signal(&(struct credential){ 0 }, call, SIGTERM);
			to_runner(call, (struct msg){ .type = MSG_SIGNAL, .signal = SIGTERM });
		}
	}
}

uint64_t relay_first_due_ms(const struct sandbox *sandbox)
{
	uint64_t first_ms = UNLIMITED;
	const struct call *call;

	FOR_EACH_CALL(call, sandbox)
		if (!call->is_over && !call->is_detached)
			first_ms = MIN(first_ms, call->due_ms);
	return first_ms;
}

bool relay_is_overdue(const struct sandbox *sandbox, uint64_t now)
{
	const struct call *call;

	FOR_EACH_CALL(call, sandbox) {
		bool waits_for_reader =
			call->is_detached || (call->is_over && call->output.spent >= CREDIT_MIN);

		if (!waits_for_reader && now >= call->deadline_ms)
			return true;
	}
	return false;
}
