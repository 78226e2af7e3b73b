/* envd's processes, which are background jobs. */
#include <inttypes.h>
#include <signal.h>

#include "common/base/base64.h"
#include "supervisor/api/watch.h"
#include "supervisor/e2b/state.h"
#include "supervisor/e2b/wire.h"
#include "supervisor/http/body.h"

/* For a client that connects late. */
#define EXIT_KEEPS_MS (30 * SECOND_MS)
#define INPUT_FRAME_MAX (8 * MIB)

static bool is_process(const struct exchange *exchange, const struct handle *handle)
{
	return handle->pid && handle_is_callers(exchange, handle) && !watch_is_one(handle);
}

static bool is_selected(const struct background *job, const json_t *selector)
{
	const json_t *tag = e2b_member(selector, "tag");

	return tag ? json_equal(tag, json_object_get(job->details, "tag"))
		   : json_number_value(json_object_get(selector, "pid")) == (double)job->handle.pid;
}

/* The latest. None that a pause has ended is ever found. If NULL, it has answered. */
static struct background *find_process(struct exchange *exchange, const json_t *request,
				       bool may_have_ended)
{
	const json_t *selector = json_object_get(request, "process");
	struct handle *handle;

	TAILQ_FOREACH_REVERSE(handle, &handles, handles, entry)
	{
		struct background *job = background_of(handle);

		if (job && is_process(exchange, handle) && is_selected(job, selector) &&
		    (!job->ended_ms || (may_have_ended && job->result.status != JOB_SANDBOX_LOST &&
					now_ms() < job->ended_ms + EXIT_KEEPS_MS)))
			return job;
	}
	reply_failure(exchange, ERR_NOT_FOUND, "process with pid %.0f not found",
		      json_number_value(json_object_get(selector, "pid")));
	return NULL;
}

static void send_event(struct exchange *exchange, const char *kind, json_t *event)
{
	e2b_send_frame(exchange, json_pack("{s{so}}", "event", kind, event));
}

static void send_end(struct exchange *exchange, const struct job_result *result)
{
	const char *status = result->signal ? FORMAT("signal: %s", strsignal((int)result->signal))
					    : FORMAT("exit status %" PRIu64, result->exit_code);
	bool has_failed = result->signal || result->exit_code;

	if (result->status == JOB_SANDBOX_LOST || result->status == JOB_TIMED_OUT) {
		e2b_fail(exchange, result->status == JOB_TIMED_OUT ? E2B_TIMED_OUT : E2B_IS_GONE,
			 result->message);
	} else if (result->status == JOB_START_FAILED) {
		reply_failure(exchange, ERR_INVALID, "%s", result->message);
	} else if (result->truncated) {
		reply_failure(exchange, ERR_TOO_LARGE,
			      "its output was cut at this profile's max_stream; it ended with %s",
			      status);
	} else {
		/* clang-format off */
		send_event(exchange, "end", json_pack("{si sb ss so*}",
			"exitCode", result->signal ? -1 : (int)result->exit_code,
			"exited", !result->signal,
			"status", status,
			"error", has_failed ? json_lossy_text(*result->message ? FORMAT("%s; %s", status, result->message) : status) : NULL));
		/* clang-format on */
		e2b_end_stream(exchange, json_object());
	}
}

static void send_output(struct exchange *exchange)
{
	const struct background *job = exchange->watched;
	bool is_stderr;

	if (!job || exchange->read_to < job->backlog.start) {
		reply_failure(exchange, ERR_UNAVAILABLE, "some of its output is no longer kept");
		return;
	}
	if (!request_is_still_authorized(exchange))
		return;
	while (exchange->read_to < job->backlog.end && buffer_size(&exchange->unsent) < DATA_MAX &&
	       exchange->stream == STREAM_OPEN) {
		struct slice piece = backlog_at(&job->backlog, exchange->read_to, &is_stderr);

		exchange->read_to += piece.size;
		send_event(exchange, "data",
			   json_pack("{so}",
				     job->handle.has_terminal ? "pty" : stream_names[is_stderr],
				     json_base64(piece)));
	}
	background_note_read(exchange);
	if (job->ended_ms && exchange->read_to == job->backlog.end)
		send_end(exchange, &job->result);
	else if (e2b_needs_keepalive(exchange))
		send_event(exchange, "keepalive", json_object());
}

static void follow(struct exchange *exchange, struct background *job)
{
	background_hold(job, exchange, job->backlog.end, send_output);
	send_event(exchange, "start", json_pack("{sI}", "pid", (json_int_t)job->handle.pid));
}

static void on_start_message(struct exchange *exchange, const struct msg *msg)
{
	struct background *job;

	if (msg->type == MSG_ERROR) {
		request_pass_error(exchange, msg);
	} else if (msg->type == MSG_RESULT) {
		send_end(exchange, &msg->result);
	} else if (msg->type == MSG_STARTED && msg->started.pid &&
		   (job = background_adopt(exchange, msg, false, UNLIMITED))) {
		background_describe(job, json_pack("{sO sO*}", "config",
						   json_object_get(exchange->parsed, "process"),
						   "tag", e2b_member(exchange->parsed, "tag")));
		follow(exchange, job);
	}
}

static json_t *read_size(const json_t *request)
{
	const json_t *terminal = e2b_member(request, "pty"),
		     *size = json_object_get(terminal, "size");

	return !terminal ? NULL
			 : json_pack("{sO? sO?}", "rows", json_object_get(size, "rows"), "columns",
				     json_object_get(size, "cols"));
}

void e2b_start(struct exchange *exchange)
{
	const json_t *body = exchange->parsed, *process = json_object_get(body, "process");
	const char *timeout = exchange_setting(exchange, "Connect-Timeout-Ms");
	json_t *argv = json_pack("[O?]", json_object_get(process, "cmd"));
	json_t *env =
		json_pack("{ss ss}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", exchange->sandbox);
	bool has_terminal = e2b_member(body, "pty");

	json_array_extend(argv, json_object_get(process, "args"));
	json_object_update(env, json_object_get(process, "envs"));
	/* clang-format off */
	if (!request_translate(exchange, FIELDS_JOB, json_pack("{so so ss ss sb sb so? so?}",
		"argv", argv,
		"env", env,
		"cwd", e2b_path(exchange, json_text_or(process, "cwd", "~")),
		"user", e2b_of(exchange)->user,
		"background", true,
		"stdin_open", has_terminal || !json_is_false(json_object_get(body, "stdin")),
		"terminal", read_size(body),
		"timeout_ms", timeout ? json_integer(strtoll(timeout, NULL, 10)) : NULL)) ||
	    !request_charge_stream(exchange))
		return;
	/* clang-format on */
	exchange->fields->job.user_is_optional = e2b_of(exchange)->user_is_optional;
	request_exec(exchange, &exchange->fields->job, slice_of_text(""),
		     exchange->fields->input_stays_open, on_start_message);
}

void e2b_follow(struct exchange *exchange)
{
	struct background *job = find_process(exchange, exchange->parsed, true);

	if (job && request_charge_stream(exchange))
		follow(exchange, job);
}

void e2b_list_processes(struct exchange *exchange)
{
	json_t *processes = json_array();
	struct handle *handle;

	TAILQ_FOREACH(handle, &handles, entry) {
		const struct background *job = background_of(handle);

		if (!job || job->ended_ms || !is_process(exchange, handle))
			continue;

		/* A copy, since a large reply is written by another thread. */
		json_t *process = json_object_get(job->details, "config")
					  ? json_deep_copy(job->details)
					  : json_pack("{s{so}}", "config", "cmd",
						      json_lossy_text(handle->command));

		json_object_set_new(process, "pid", json_integer((json_int_t)handle->pid));
		json_array_append_new(processes, process);
	}
	reply_json(exchange, MHD_HTTP_OK, json_pack("{so}", "processes", processes));
}

static void reply_with_nothing(struct exchange *exchange)
{
	reply_json(exchange, MHD_HTTP_OK, json_object());
}

/* If false, it has answered. */
static bool send_input(struct exchange *exchange, struct background *job, const json_t *input,
		       bool then_end)
{
	const json_t *text = e2b_member(input, "stdin") ?: e2b_member(input, "pty");
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct error err;

	if (text && (!json_is_string(text) || base64_decode(json_bytes(text), &bytes) < 0))
		reply_failure(exchange, ERR_INVALID, "input: it is not padded, standard base64");
	else if (job && background_send(job, buffer_slice(&bytes), then_end, &err) < 0)
		reply_error(exchange, &err);
	return !exchange->status;
}

void e2b_send_input(struct exchange *exchange)
{
	if (send_input(exchange, find_process(exchange, exchange->parsed, false),
		       json_object_get(exchange->parsed, "input"), false))
		reply_with_nothing(exchange);
}

void e2b_close_stdin(struct exchange *exchange)
{
	struct background *job = find_process(exchange, exchange->parsed, false);

	if (job && (!job->handle.input_stays_open || send_input(exchange, job, NULL, true)))
		reply_with_nothing(exchange);
}

static void take_input_frame(struct exchange *exchange, struct slice frame)
{
	struct error err;
	AUTO_JSON json_t *event =
		json_check_shape(frame, &err) < 0
			? NULL
			: json_loadb((const char *)frame.bytes, frame.size, 0, NULL);
	struct background *job;

	if (!json_is_object(event)) {
		reply_failure(exchange, ERR_INVALID, "body: a frame is not a JSON object");
	} else if (exchange->watched) {
		send_input(exchange, exchange->watched,
			   json_object_get(json_object_get(event, "data"), "input"), false);
	} else if ((job = find_process(exchange, json_object_get(event, "start"), false))) {
		background_watch(job, exchange, NULL);
	}
}

static size_t on_input_frames(struct exchange *exchange, struct slice bytes)
{
	struct buffer *unread = &exchange->body;
	struct slice rest, frame;
	struct error err;
	int taken = 0;

	if (exchange->watched && exchange->watched->call.input.size)
		return 0;
	if (buffer_append(unread, bytes.bytes, bytes.size) < 0)
		taken = error_no_memory(&err);
	rest = buffer_slice(unread);
	while (taken >= 0 && !exchange->status &&
	       (taken = wire_take_frame(&rest, INPUT_FRAME_MAX, &frame, &err)) > 0)
		take_input_frame(exchange, frame);
	buffer_consume(unread, buffer_size(unread) - rest.size);
	if (taken < 0)
		reply_error(exchange, &err);
	return bytes.size;
}

static void on_input_end(struct exchange *exchange)
{
	if (buffer_size(&exchange->body)) {
		reply_failure(exchange, ERR_INVALID, "body: its last frame is cut short");
		return;
	}
	e2b_send_frame(exchange, json_object());
	e2b_end_stream(exchange, json_object());
}

void e2b_stream_input(struct exchange *exchange)
{
	struct error err;

	if (exchange_charge(exchange, INPUT_FRAME_MAX, &err) < 0) {
		reply_error(exchange, &err);
		return;
	}
	exchange->on_body = on_input_frames;
	exchange->on_body_end = on_input_end;
	exchange->may_proceed = request_is_still_authorized;
	exchange->body_may_never_end = true;
	exchange_allow_silence(exchange, true);
	exchange_accept(exchange);
}

static void await_end(struct exchange *exchange)
{
	if (!exchange->watched || exchange->watched->ended_ms)
		reply_with_nothing(exchange);
}

/* A kill ends all that it started, and is answered once the next call cannot find it. */
void e2b_signal(struct exchange *exchange)
{
	const json_t *signal = json_object_get(exchange->parsed, "signal");
	const char *name = json_string_value(signal) ?: "", *key = exchange->connection->key;
	struct background *job = find_process(exchange, exchange->parsed, false);

	if (!job)
		return;
	if (streq(name, "SIGNAL_SIGKILL") || json_integer_value(signal) == SIGKILL) {
		call_send(&job->call,
			  (struct msg){ MSG_CANCEL, .key = key, .cancel_cause = CANCEL_KILL });
		background_watch(job, exchange, await_end);
	} else if (streq(name, "SIGNAL_SIGTERM") || json_integer_value(signal) == SIGTERM) {
		call_send(&job->call, (struct msg){ MSG_SIGNAL, .key = key, .signal = SIGTERM });
		reply_with_nothing(exchange);
	} else {
		reply_failure(exchange, ERR_INVALID,
			      "signal: expected SIGNAL_SIGKILL or SIGNAL_SIGTERM");
	}
}

void e2b_resize(struct exchange *exchange)
{
	struct background *job = find_process(exchange, exchange->parsed, false);

	if (job && !job->handle.has_terminal) {
		reply_failure(exchange, ERR_INVALID, "the process has no terminal");
	} else if (job && request_translate(exchange, FIELDS_SIZE,
					    read_size(exchange->parsed) ?: json_object())) {
		call_send(&job->call,
			  (struct msg){ MSG_RESIZE, .size = exchange->fields->job.terminal });
		reply_with_nothing(exchange);
	}
}
