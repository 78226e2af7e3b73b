/* Runs in the runner. Trusts the core, and nothing that a child does or fails to do. */
#include "runner/jobs/calls.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common/base/log.h"
#include "runner/attached.h"
#include "runner/confine/space.h"
#include "runner/confine/usage.h"
#include "runner/jobs/ending.h"
#include "runner/jobs/flush.h"
#include "runner/jobs/marker.h"
#include "runner/jobs/pause.h"
#include "runner/jobs/replay.h"
#include "runner/jobs/streams.h"
#include "runner/jobs/terminal.h"
#include "runner/net/refusals.h"
#include "runner/poller.h"
#include "runner/tools/tools.h"
#include "runner/uplink.h"

#define KILL_RETRY_MS 2
#define REAPS_AT_ONCE 256
#define UPLOAD_GRACE_MS 1000

/* Output that is not streamed waits this long, so that a short job's goes with its result. */
#define QUIET_MS 3

enum call_state {
	CALL_FREE,
	CALL_RUNNING,
	CALL_KILLING,  /* until no process of the job is left */
	CALL_FLUSHING, /* its main process has ended, and others may have more of its output */
	CALL_DRAINING  /* the job is over; its last output is being sent */
};

struct call {
	enum call_state state;
	bool is_transfer, has_lost_input;
	bool pauses;     /* the other processes, until its own has ended */
	uint64_t inputs; /* DATA, END_INPUT and SIGNAL, counted as the supervisor counts them */
	struct child child;
	struct streams streams;
	struct flush flush;
	uint64_t started_ms, quiet_until_ms;
	struct ending ending;
	struct job_result result;
};

static struct call calls[RUNNER_CALLS_MAX];
static size_t killing_count;

/* A job's failure to start is a result; a transfer's failure is an error. */
static void send_failure(struct call *call, const struct error *err)
{
	struct msg reply = msg_of_error(call->streams.call_id, err);

	if (!call->is_transfer) {
		reply.type = MSG_RESULT;
		reply.result =
			(struct job_result){ .status = JOB_START_FAILED,
					     .exit_code = call->result.exit_code ?: EXIT_REFUSED,
					     .message = err->message };
	}
	replay_send(&reply);
}

static bool answer_at_once(const struct msg *request)
{
	struct msg ending = { .type = MSG_RESULT, .id = request->id };
	struct slice answer;

	if (runner_is_attached || !tools_run_at_once(&request->job, &answer) ||
	    answer.size > request->job.max_output)
		return false;
	if (answer.size)
		replay_send(&(struct msg){
			.type = MSG_DATA, .id = request->id, .data = { STREAM_STDOUT, answer } });
	ending.result.written[0] = ending.result.head_size[0] = answer.size;
	replay_send(&ending);
	return true;
}

/* Before anything that could kill a job, so that an earlier kill for memory is not blamed. */
static void note_survivors(void)
{
	for (struct call *call = calls; call < calls + COUNT(calls); call++)
		if (call->state == CALL_RUNNING && call->child.pid)
			ending_note_survival(&call->ending, call->child.pid);
}

static int start_child(struct call *call, const struct msg *request, struct error *err)
{
	bool is_transfer = request->type == MSG_RUN_FILE;

	note_survivors();
	usage_resume();
	space_watch(true);

	*call = (struct call){
		.is_transfer = is_transfer,
		.started_ms = now_ms(),
		.ending.timeout_ms =
			is_transfer ? request->file.timeout_ms : request->job.timeout_ms,
		.ending.hits_at_start = usage_hits(),
		.ending.refusals_at_start = refusals_count(),
	};
	streams_init(&call->streams, request, &call->child);
	if (is_transfer && file_op_pauses(request->file.op) &&
	    !(call->pauses = pause_begin(err) == 0))
		return -1;
	if (child_start(&call->child, request, err) < 0) {
		if (call->pauses)
			pause_end();
		ending_name_limits(call->ending.hits_at_start, err);
		return -1;
	}
	if (!is_transfer && !request->job.streamed)
		call->quiet_until_ms = call->started_ms + QUIET_MS;
	call->state = CALL_RUNNING;
	return 0;
}

static void start(struct call *call, const struct msg *request)
{
	bool is_job = request->type == MSG_RUN_JOB,
	     is_background = is_job && request->job.is_background;
	struct error err;

	replay_reset(request->id, is_background);
	if (is_job && !is_background && answer_at_once(request))
		return;

	int result = start_child(call, request, &err);

	if (is_background)
		uplink_send(&(struct msg){
			MSG_ADOPTED, .id = request->id,
			.adoption = { .is_found = true, .pid = (uint64_t)call->child.pid } });
	if (result < 0)
		send_failure(call, &err);
}

static void begin_killing(struct call *call)
{
	/*
	 * By pid as well, since a child that was stopped at birth has no marker yet. And by group,
	 * for an attached runner's job that has changed its user, whose limits we cannot read.
	 */
	if (call->child.pid) {
		kill(call->child.pid, SIGKILL);
		kill(-call->child.pid, SIGKILL);
	}
	call->state = CALL_KILLING;
	killing_count++;
}

/* Where a file cannot be nameless, as on 9p and under gVisor, a kill would leave its draft. */
static void cancel(struct call *call)
{
	int *input = &call->child.fds[STREAM_STDIN];

	call->ending.cancelled = true;
	if (!call->is_transfer || *input < 0) {
		begin_killing(call);
		return;
	}
	fd_close(input);
	call->streams.input_ended = false;
	call->ending.timeout_ms = now_ms() - call->started_ms + UPLOAD_GRACE_MS;
}

static void deliver_signal(const struct call *call, int number)
{
	note_survivors();
	/* To the group, as a terminal does. It does not exist until the child has called setsid. */
	if (kill(-call->child.pid, number) < 0)
		kill(call->child.pid, number);
}

/* A job must not go on with a gap in its input. */
static void adopt(struct call *call, const struct msg *request, bool is_running)
{
	uint64_t id = request->id;

	uplink_send(
		&(struct msg){ MSG_ADOPTED, .id = id,
			       .adoption.is_found = call->state != CALL_FREE || replay_is_on(id) });
	call->streams.received = (struct window){ 0 };
	replay_from(id, request->adoption.offset, &call->streams.sent);
	if (call->state == CALL_DRAINING)
		uplink_send(&(struct msg){ .type = MSG_DRAINING, .id = id });
	if (is_running && replay_is_on(id) && call->inputs != request->adoption.inputs) {
		call->has_lost_input = true;
		cancel(call);
	}
}

bool calls_receive(const struct msg *msg)
{
	if (msg->id >= RUNNER_CALLS_MAX)
		return false;

	struct call *call = &calls[msg->id];
	bool is_running = call->state == CALL_RUNNING && call->child.pid;

	call->inputs +=
		msg->type == MSG_DATA || msg->type == MSG_END_INPUT || msg->type == MSG_SIGNAL;
	if (msg->type == MSG_RUN_FILE || (msg->type == MSG_RUN_JOB && msg->job.argv.count)) {
		if (call->state != CALL_FREE)
			return false;
		start(call, msg);
	} else if (msg->type == MSG_ADOPT) {
		adopt(call, msg, is_running);
	} else if (msg->type == MSG_RELEASE) {
		replay_reset(msg->id, false);
	} else if (msg->type == MSG_CANCEL) {
		if (is_running)
			cancel(call);
		else if (call->state == CALL_FLUSHING)
			call->flush.is_cancelled = true;
	} else if (msg->type == MSG_SIGNAL) {
		if (is_running)
			deliver_signal(call, (int)msg->signal);
	} else if (msg->type == MSG_RESIZE) {
		if (is_running && call->child.has_terminal)
			terminal_resize(call->child.fds[STREAM_STDOUT], msg->size);
	} else if (msg->type == MSG_END_INPUT) {
		call->streams.input_ended |= !call->ending.cancelled;
	} else if (msg->type != MSG_DATA && msg->type != MSG_CREDIT) {
		return false;
	} else if (call->state != CALL_FREE) {
		streams_receive(&call->streams, msg);
	}
	return true;
}

bool calls_are_open(void)
{
	for (const struct call *call = calls; call < calls + COUNT(calls); call++)
		if (call->state != CALL_FREE)
			return true;
	return false;
}

static struct call *find_owner(pid_t pid, uint64_t marker)
{
	for (struct call *call = calls; call < calls + COUNT(calls); call++)
		if (call->state != CALL_FREE &&
		    (call->child.pid == pid || call->child.marker == marker))
			return call;
	return NULL;
}

static uint64_t to_ms(struct timeval time)
{
	return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_usec / 1000;
}

static bool reap_one(void)
{
	siginfo_t next = { 0 };
	struct rusage usage;
	uint64_t marker = 0;
	int status;

	/* A killed job's processes come to us as orphans, and their use belongs in its result. */
	if (killing_count && waitid(P_ALL, 0, &next, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
	    next.si_pid)
		marker = marker_of(next.si_pid);

	pid_t pid = wait4(next.si_pid ?: -1, &status, WNOHANG | __WALL, &usage);

	if (pid <= 0)
		return false;
	/* With `seccomp: debug`, a child can make us its tracer, and we then hear of its stops. */
	if (WIFSTOPPED(status))
		return true;

	child_note_reaped(pid);

	struct call *call = find_owner(pid, marker);

	if (!call)
		return true;
	call->result.cpu_ms += to_ms(usage.ru_utime) + to_ms(usage.ru_stime);
	call->result.max_rss_bytes =
		MAX(call->result.max_rss_bytes, (uint64_t)usage.ru_maxrss * KIB);
	if (call->child.pid == pid) {
		if (call->pauses)
			pause_end();
		call->child.pid = 0;
		call->ending.wait_status = status;
		call->result.wall_ms = now_ms() - call->started_ms;
	}
	return true;
}

bool calls_reap(void)
{
	for (int i = 0; i < REAPS_AT_ONCE; i++)
		if (!reap_one())
			return false;
	return true;
}

static void finish(struct call *call)
{
	struct error note, failure;

	note_survivors();
	ending_decide(&call->ending, &call->result, &note);
	if (!call->is_transfer && call->ending.wait_status != 0)
		hints_add(&call->streams.last, refusals_count() > call->ending.refusals_at_start,
			  &note);
	streams_done(&call->streams, &call->result);
	call->result.message =
		call->has_lost_input ? "input or a signal for it was lost when the server restarted"
				     : note.message;
	call->state = CALL_FREE;

	if (!(call->is_transfer && call->ending.cancelled) &&
	    child_failed(&call->child, &failure)) {
		if (call->is_transfer && *note.message)
			error_append(&failure, "; %s", note.message);
		send_failure(call, &failure);
	} else {
		replay_send(&(struct msg){ MSG_RESULT, .id = call->streams.call_id,
					   .result = call->result });
	}
}

/* Returns whether the job's processes are done with. */
static bool job_is_over(struct call *call)
{
	uint64_t deadline_ms = call->started_ms + call->ending.timeout_ms;

	/* One that ended late has timed out, though we were given no turn to end it. */
	if (call->state == CALL_RUNNING && !call->child.pid &&
	    (call->is_transfer || call->result.wall_ms <= call->ending.timeout_ms)) {
		call->state = CALL_FLUSHING;
		flush_start(&call->flush, &call->streams);
		fd_close(&call->child.fds[STREAM_STDIN]);
	}
	if (call->state == CALL_FLUSHING) {
		/* A process that is paused has not gone quiet. */
		if (pause_is_on() && !call->flush.is_cancelled)
			flush_start(&call->flush, &call->streams);
		if (!flush_is_over(&call->flush, &call->streams) && now_ms() < deadline_ms)
			return false;
		call->result.output_left_open = streams_have_writer(&call->streams);
		return true;
	}
	if (call->state == CALL_RUNNING) {
		if (now_ms() < deadline_ms) {
			poller_wake_by(deadline_ms);
			return false;
		}
		call->ending.timed_out = !call->ending.cancelled;
		begin_killing(call);
	}
	if (marker_kill(call->child.marker) || call->child.pid) {
		poller_wake_by(now_ms() + KILL_RETRY_MS);
		return false;
	}
	killing_count--;
	return true;
}

static void advance(struct call *call)
{
	bool just_ended = call->state != CALL_DRAINING && job_is_over(call);

	if (just_ended) {
		call->state = CALL_DRAINING;
		streams_end(&call->streams);
	}
	/* Even then: callers who send all their input before they read must not be left waiting. */
	streams_feed(&call->streams);
	if (call->state != CALL_DRAINING && now_ms() < call->quiet_until_ms)
		poller_wake_by(call->quiet_until_ms);
	else if (call->state != CALL_DRAINING)
		streams_watch(&call->streams);
	else if (streams_drain(&call->streams))
		finish(call);
	else if (just_ended)
		uplink_send(&(struct msg){ MSG_DRAINING, .id = call->streams.call_id });
}

void calls_advance(void)
{
	static uint64_t noted_ms;

	if (now_ms() >= noted_ms + SECOND_MS) {
		noted_ms = now_ms();
		note_survivors();
	}
	if (marker_kill_revoked())
		poller_wake_by(now_ms() + KILL_RETRY_MS);
	for (struct call *call = calls; call < calls + COUNT(calls); call++)
		if (call->state != CALL_FREE)
			advance(call);
}
