/* Runs in the broker, and distrusts both sides. It counts the bytes and never looks at them. */
#include "broker/sandbox/relay.h"

#include "broker/audit/audit.h"
#include "broker/front/requests.h"
#include "broker/host.h"
#include "broker/sandbox/starters.h"
#include "broker/tenant/quota.h"
#include "common/base/units.h"

/* How long a runner gets to kill a job. Each process needs some of the sandbox's CPU to die. */
static uint64_t grace_ms(const struct sandbox *sandbox)
{
	const struct limits *limits = &sandbox->plan.config.limits;

	return 10 * SECOND_MS + MIN(limits->pids * 5000 / limits->millicpus, 110 * SECOND_MS);
}

static void to_runner(struct sandbox *sandbox, const struct call *call, struct msg msg)
{
	msg.id = (uint64_t)(call - sandbox->calls);
	msg.key = NULL;
	link_send(sandbox->runner, &msg);
}

static struct call *find_free_call(struct sandbox *sandbox, uint64_t tool, struct error *err)
{
	/* A tool's caller can wait for a lost sandbox's replacement, since nothing has been run. */
	if (sandbox->state < SANDBOX_READY || (tool && sandbox->state == SANDBOX_LOST)) {
		error_set(err, ERR_CONFLICT, "the sandbox is still %s",
			  sandbox->state == SANDBOX_QUEUED ? "waiting for room" : "starting");
		return NULL;
	}
	if (tool == TOOL_RUN_CODE && !sandbox->is_one_shot) {
		error_set(err, ERR_DENIED, "run_code needs a fresh sandbox");
		return NULL;
	}
	/* Until its exec a child is a copy of the runner, with what earlier jobs left in memory. */
	if (sandbox->resets && relay_is_busy(sandbox)) {
		error_set(err, ERR_DENIED, "a sandbox that is used again takes one call at a time");
		return NULL;
	}
	for (size_t i = 0; i < COUNT(sandbox->calls); i++)
		if (!sandbox->calls[i].is_open)
			return &sandbox->calls[i];
	error_set(err, ERR_OVER_QUOTA, "the sandbox has its limit of %d jobs and transfers at once",
		  RUNNER_CALLS_MAX);
	return NULL;
}

struct call *relay_open(struct sandbox *sandbox, const struct caller *caller,
			const struct msg *request, struct error *err)
{
	const struct profile *profile = sandbox_rules(sandbox);
	bool is_job = request->type == MSG_EXEC;
	uint64_t tool = is_job ? request->job.tool : TOOL_NONE;
	struct call *call = find_free_call(sandbox, tool, err);
	struct msg order = *request;

	order.type = is_job ? MSG_RUN_JOB : MSG_RUN_FILE;
	if (!call || (is_job ? decide_job(profile, &order.job, err)
			     : decide_file(profile, &order.file, err)) < 0)
		return NULL;
	if (quota_check_job(sandbox->account, err) < 0 ||
	    (is_job && starters_add(sandbox, caller, &order.job.starter, err) < 0))
		return NULL;

	uint64_t now = now_ms();

	*call = (struct call){
		.is_job = is_job,
		.takes_input = is_job ? order.job.has_input : file_op_takes_input(order.file.op),
		.client = (int)request->id,
		.number = sandbox->call_count + 1,
		.max_input = profile->max_stream,
		.max_output = is_job ? order.job.max_output : order.file.max_bytes,
		.started_ms = now,
		.due_ms = now + (is_job ? order.job.timeout_ms : order.file.timeout_ms),
	};
	call->deadline_ms = call->due_ms + grace_ms(sandbox);
	if (call->due_ms < now + PING_INTERVAL_MS)
		sandbox_look_again(sandbox);
	if (is_job && order.job.streamed)
		host_random_id(call->id);
	if (audit_call(caller, sandbox, call, &order, err) < 0)
		return NULL;
	sandbox->call_count++;
	call->is_open = true;
	order.id = (uint64_t)(call - sandbox->calls);
	if (sandbox->runner && link_try_send(sandbox->runner, &order, err) < 0) {
		audit_result(sandbox, call, (struct msg[]){ msg_of_error(0, err) });
		call->is_open = false;
		return NULL;
	}
	account_count(sandbox->account, COUNTER_JOBS, 1);
	if (is_job && !order.job.port && sandbox->notice) {
		requests_answer(call->client, (struct msg){ .type = MSG_NOTICE,
							    .has_stopped = *sandbox->plan.instance,
							    .text = sandbox->notice });
		free(sandbox->notice);
		sandbox->notice = NULL;
	}
	if (!is_job || order.job.streamed)
		requests_answer(call->client,
				(struct msg){ .type = MSG_STARTED,
					      .started = { sandbox->plan.id, sandbox->name,
							   call->id, profile->max_output } });
	return call;
}

static void cancel(struct sandbox *sandbox, struct call *call, enum cancel_cause cause)
{
	if (!call->is_cancelled) {
		call->cancel_cause = cause;
		to_runner(sandbox, call, (struct msg){ .type = MSG_CANCEL });
	}
	call->is_cancelled = true;
	call->due_ms = MIN(call->due_ms, now_ms());
	sandbox_look_again(sandbox);
	call->deadline_ms = MIN(call->deadline_ms, now_ms() + grace_ms(sandbox));
}

/* Once the job is over, each piece of credit gives the runner time to spend it. */
static void expect_output(const struct sandbox *sandbox, struct call *call)
{
	if (call->is_over)
		call->deadline_ms = now_ms() + grace_ms(sandbox);
}

/* With no reader left, we return the credit, or the runner could never finish. */
static void discard_output(struct sandbox *sandbox, struct call *call)
{
	uint64_t credit = window_collect(&call->output);

	if (!credit)
		return;
	to_runner(sandbox, call, (struct msg){ .type = MSG_CREDIT, .credit = credit });
	expect_output(sandbox, call);
}

void relay_abandon(struct sandbox *sandbox, struct call *call, enum cancel_cause cause)
{
	call->client = NO_CLIENT;
	cancel(sandbox, call, cause);
	discard_output(sandbox, call);
}

static bool admit_input(struct sandbox *sandbox, struct call *call, size_t size)
{
	struct error refusal;

	call->input_bytes += size;
	if (call->input_bytes <= call->max_input)
		return true;
	error_set(&refusal, ERR_TOO_LARGE, "the input is over this profile's max_stream of %s",
		  QUANTITY(UNIT_BYTES, call->max_input));
	requests_fail(call->client, &refusal);
	relay_abandon(sandbox, call, CANCEL_MAX_STREAM);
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

int relay_from_client(struct sandbox *sandbox, struct call *call, const struct msg *msg,
		      struct error *err)
{
	bool is_valid = true;

	if (msg->type == MSG_CANCEL) {
		if (!call->is_cancelled && msg->cancel_cause == CANCEL_KILL)
			call->killer = sender_of(sandbox, msg);
		cancel(sandbox, call, (enum cancel_cause)msg->cancel_cause);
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
		audit_signal((struct credential[]){ sender_of(sandbox, msg) }, sandbox, call,
			     msg->signal);
	call->takes_input &= msg->type != MSG_END_INPUT;
	if (msg->type == MSG_CREDIT)
		expect_output(sandbox, call);
	if (msg->type != MSG_DATA || admit_input(sandbox, call, msg->data.bytes.size))
		to_runner(sandbox, call, *msg);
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

/* The log has the ending before the caller does. */
static void settle(struct sandbox *sandbox, struct call *call, struct msg ending)
{
	audit_result(sandbox, call, &ending);
	account_count(sandbox->account, COUNTER_JOBS, -1);
	if (call->is_job) {
		/*
		 * The runner's counter goes into the host's sum, so it is held to what could be
		 * true.
		 */
		uint64_t most_ms = (now_ms() - call->started_ms + SECOND_MS) *
				   (sandbox->plan.config.limits.millicpus / 1000 + 1);

		account_count(sandbox->account, COUNTER_ENDED + ending.result.status, 1);
		account_count(sandbox->account, COUNTER_CPU_MS,
			      (int64_t)MIN(ending.result.cpu_ms, most_ms));
	}
	requests_answer(call->client, ending);
	call->is_open = false;
}

static void close_call(struct sandbox *sandbox, struct call *call, const struct msg *ending)
{
	settle(sandbox, call, *ending);
	sandbox->used_ms = now_ms();
	if (sandbox->is_one_shot && call->is_job)
		sandbox_finish(sandbox, (enum job_status)ending->result.status);
}

int relay_from_runner(struct sandbox *sandbox, const struct msg *msg, struct error *err)
{
	struct call *call = msg->id < COUNT(sandbox->calls) ? &sandbox->calls[msg->id] : NULL;

	if (!call || !call->is_open || !accept_from_runner(call, msg))
		return error_set(err, ERR_INVALID, "it sent %s out of turn or over a limit",
				 msg_name(msg->type));
	if (msg->type == MSG_DRAINING) {
		call->is_over = true;
		expect_output(sandbox, call);
	} else if (msg_ends_call(msg->type)) {
		close_call(sandbox, call, msg);
	} else if (call->client == NO_CLIENT) {
		discard_output(sandbox, call);
	} else {
		requests_answer(call->client, *msg);
	}
	return 0;
}

void relay_lose_all(struct sandbox *sandbox, const struct error *cause)
{
	for (size_t i = 0; i < COUNT(sandbox->calls); i++) {
		struct call *call = &sandbox->calls[i];
		struct job_result lost = { .status = JOB_SANDBOX_LOST,
					   .written = { call->output_bytes[0],
							call->output_bytes[1] },
					   .wall_ms = now_ms() - call->started_ms,
					   .message = cause->message };

		if (call->is_open)
			settle(sandbox, call,
			       call->is_job ? (struct msg){ .type = MSG_RESULT, .result = lost }
					    : msg_of_error(0, cause));
	}
}

bool relay_is_busy(const struct sandbox *sandbox)
{
	for (size_t i = 0; i < COUNT(sandbox->calls); i++)
		if (sandbox->calls[i].is_open)
			return true;
	return false;
}

uint64_t relay_first_due_ms(const struct sandbox *sandbox)
{
	uint64_t first_ms = UNLIMITED;

	for (size_t i = 0; i < COUNT(sandbox->calls); i++)
		if (sandbox->calls[i].is_open && !sandbox->calls[i].is_over)
			first_ms = MIN(first_ms, sandbox->calls[i].due_ms);
	return first_ms;
}

bool relay_is_overdue(const struct sandbox *sandbox, uint64_t now)
{
	for (size_t i = 0; i < COUNT(sandbox->calls); i++) {
		const struct call *call = &sandbox->calls[i];
		bool waits_for_reader = call->is_over && call->output.spent >= CREDIT_MIN;

		if (call->is_open && !waits_for_reader && now >= call->deadline_ms)
			return true;
	}
	return false;
}
