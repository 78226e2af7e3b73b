/* Commands and the page's shells, which are background jobs on terminals. */
#include <signal.h>

#include "supervisor/api/show.h"
#include "supervisor/terminal/state.h"

#define WAIT_MAX_S 300
#define OUTPUT_MAX (32 * KIB)
#define ROWS 24
#define COLUMNS 120

/* Models write for bash. */
#define RUN_IN_BASH "command -v bash >/dev/null && exec bash -c \"$0\"; eval \"$0\""
#define START_SHELL "command -v bash >/dev/null && exec bash; exec sh"

static json_t *process_to_json(const struct background *job)
{
	const struct job_result *result = &job->result;
	bool has_exited = result->status == JOB_EXITED || result->status == JOB_START_FAILED;

	/* clang-format off */
	return json_pack("{ss so ss so sn so*}",
		"id", job->handle.id,
		"command", json_lossy_text(json_text_or(job->details, "command", job->handle.command)),
		"status", !job->ended_ms ? "running" : has_exited ? "done" : "killed",
		"exit_code", number_if(job->ended_ms && has_exited, result->exit_code),
		"log_path",
		"message", job->ended_ms && *result->message ? json_lossy_text(result->message) : NULL);
	/* clang-format on */
}

static struct slice last_lines(struct slice text, uint64_t count)
{
	size_t start = text.size - (text.size && text.bytes[text.size - 1] == '\n');

	while (start && (text.bytes[start - 1] != '\n' || --count))
		start--;
	return slice_after(text, start);
}

/* Of more than a model should read, the end. */
static void reply_with_output(struct exchange *exchange, const struct background *job)
{
	uint64_t end = job->backlog.end, asked = (uint64_t)terminal_number(exchange, "offset", 0);
	uint64_t first = MIN(MAX(MAX(asked, job->backlog.start), end - MIN(end, OUTPUT_MAX)), end),
		 offset = first;
	AUTO_JSON json_t *process = process_to_json(job);
	AUTO_BUFFER struct buffer output = { 0 };
	struct slice piece;
	bool is_stderr;
	int failed = 0;

	for (; (piece = background_text_at(job, offset, DATA_MAX, &is_stderr)).size;
	     offset += piece.size)
		failed |= buffer_append(&output, piece.bytes, piece.size);
	piece = last_lines(buffer_slice(&output), (uint64_t)terminal_number(exchange, "tail", 0));
	failed |= json_object_update_new(
		process, json_pack("{s[o*] sI sb so*}", "output",
				   piece.size ? json_pack("{ss so}", "type", "output", "data",
							  json_lossy(piece))
					      : NULL,
				   "next_offset", (json_int_t)offset, "truncated",
				   first > asked || piece.size < buffer_size(&output) ||
					   job->result.truncated,
				   "notice", json_copy(job->notice)));
	reply_json(exchange, MHD_HTTP_OK, failed ? NULL : json_incref(process));
}

static void on_wake(struct exchange *exchange)
{
	const struct background *job = exchange->watched;
	uint64_t until_ms = ((struct terminal *)exchange->state)->until_ms, now = now_ms();

	if (!job)
		reply_failure(exchange, ERR_NOT_FOUND, "the process's output is no longer kept");
	else if (!job->ended_ms && now < until_ms)
		timer_set(exchange->pause, until_ms - now);
	else if (request_is_still_authorized(exchange))
		reply_with_output(exchange, job);
}

static void await_process(struct exchange *exchange, struct background *job)
{
	double wait_s = terminal_number(exchange, "wait", 0);

	((struct terminal *)exchange->state)->until_ms =
		now_ms() + (uint64_t)(MIN(wait_s, WAIT_MAX_S) * SECOND_MS);
	background_watch(job, exchange, on_wake);
	exchange_wake(exchange);
}

static json_t *shell_to_json(const struct background *job)
{
	return json_pack("{ss so sI}", "id", job->handle.id, "created_at",
			 time_to_json(job->handle.started_unix_ms), "pid",
			 (json_int_t)job->handle.pid);
}

static bool is_shell(const struct handle *handle)
{
	return streq(handle->command, TERMINAL_SHELL_SUMMARY);
}

static void on_message(struct exchange *exchange, const struct msg *msg)
{
	struct background *job =
		msg->type == MSG_STARTED ? background_adopt(exchange, msg, true, UNLIMITED) : NULL;

	if (msg->type == MSG_ERROR)
		request_pass_error(exchange, msg);
	if (!job)
		return;
	background_describe(job,
			    json_pack("{so ss*}", "chat", json_lossy_text(terminal_chat(exchange)),
				      "command", terminal_text(exchange, "command", NULL)));
	if (is_shell(&job->handle))
		reply_json(exchange, MHD_HTTP_OK, shell_to_json(job));
	else
		await_process(exchange, job);
}

/* Takes both values. */
static void start(struct exchange *exchange, const char *summary, json_t *argv, json_t *env)
{
	json_object_update(env, json_object_get(exchange->parsed, "env"));
	if (!request_translate(
		    exchange, FIELDS_JOB,
		    json_pack("{so so ss sb s{si si}}", "argv", argv, "env", env, "cwd",
			      terminal_path(exchange, terminal_text(exchange, "cwd", ".")),
			      "background", true, "terminal", "rows", ROWS, "columns", COLUMNS)))
		return;
	request_exec(exchange, &exchange->fields->job, slice_of_text(""), true, on_message);
	if (exchange->handle)
		activity_summarize((struct strings){ &summary, 1 }, exchange->handle->command);
}

void terminal_run(struct exchange *exchange)
{
	const char *command = terminal_text(exchange, "command", NULL);

	/* Nobody is there to page through the output. */
	if (command)
		start(exchange, FORMAT("$ %.200s", command),
		      json_pack("[ssss]", "/bin/sh", "-c", RUN_IN_BASH, command),
		      json_pack("{ss ss ss}", "TERM", "dumb", "PAGER", "cat", "GIT_PAGER", "cat"));
	else
		reply_failure(exchange, ERR_INVALID, "command: expected text");
}

void terminal_open_shell(struct exchange *exchange)
{
	start(exchange, TERMINAL_SHELL_SUMMARY, json_pack("[sss]", "/bin/sh", "-c", START_SHELL),
	      json_pack("{ss}", "TERM", "xterm-256color"));
}

void terminal_read_process(struct exchange *exchange)
{
	struct background *job = terminal_find_job(exchange, false);

	if (job)
		await_process(exchange, job);
}

/* One whose chat was lost in a restart is every chat's. */
static void list(struct exchange *exchange, bool wants_shells)
{
	const char *chat = terminal_chat(exchange);
	json_t *jobs = json_array();
	struct handle *handle;

	TAILQ_FOREACH(handle, &handles, entry) {
		const struct background *job = background_of(handle);

		if (job && handle_is_callers(exchange, handle) &&
		    is_shell(handle) == wants_shells && !(wants_shells && job->ended_ms) &&
		    streq(json_text_or(job->details, "chat", chat), chat))
			json_array_append_new(
				jobs, (wants_shells ? shell_to_json : process_to_json)(job));
	}
	reply_json(exchange, MHD_HTTP_OK, jobs);
}

void terminal_list_processes(struct exchange *exchange)
{
	list(exchange, false);
}

void terminal_list_shells(struct exchange *exchange)
{
	list(exchange, true);
}

void terminal_describe_shell(struct exchange *exchange)
{
	const struct background *job = terminal_find_job(exchange, true);

	if (job)
		reply_json(exchange, MHD_HTTP_OK, shell_to_json(job));
}

/* Models write a key as its escape: \n, \r, \t, \e, \\ or \xHH. */
static int unescape(const char *text, struct buffer *keys)
{
	static const char names[] = "nrte\\", values[] = "\n\r\t\033\\";

	for (const char *name; *text; text++) {
		char key = *text;

		if (key == '\\' && text[1] && (name = strchr(names, text[1]))) {
			key = values[name - names];
			text++;
		} else if (after_prefix(text, "\\x") && strspn(text + 2, CHARS_HEX "ABCDEF") >= 2) {
			key = (char)strtoul((char[]){ text[2], text[3], '\0' }, NULL, 16);
			text += 3;
		}
		if (buffer_append(keys, &key, 1) < 0)
			return -1;
	}
	return 0;
}

void terminal_send_input(struct exchange *exchange)
{
	struct background *job = terminal_find_job(exchange, false);
	AUTO_BUFFER struct buffer keys = { 0 };
	struct error err;

	error_no_memory(&err);
	if (job && job->ended_ms)
		reply_failure(exchange, ERR_INVALID, "the process has ended");
	else if (job && (unescape(terminal_text(exchange, "input", ""), &keys) < 0 ||
			 background_send(job, buffer_slice(&keys), false, &err) < 0))
		reply_error(exchange, &err);
	else
		terminal_reply_status(exchange, "ok");
}

static void stop(struct exchange *exchange, struct background *job, bool is_forced,
		 const char *status)
{
	const char *key = exchange->connection->key;

	if (!job)
		return;
	call_send(&job->call,
		  is_forced ? (struct msg){ MSG_CANCEL, .key = key, .cancel_cause = CANCEL_KILL }
			    : (struct msg){ MSG_SIGNAL, .key = key, .signal = SIGTERM });
	terminal_reply_status(exchange, status);
}

void terminal_kill(struct exchange *exchange)
{
	stop(exchange, terminal_find_job(exchange, false),
	     terminal_switch(exchange, "force", false), "killed");
}

void terminal_close_shell(struct exchange *exchange)
{
	stop(exchange, terminal_find_job(exchange, true), true, "deleted");
}
