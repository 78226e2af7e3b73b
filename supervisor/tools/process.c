#include "supervisor/tools/process.h"

#include <inttypes.h>

#include "supervisor/jobs/background.h"
#include "supervisor/tools/answer.h"

#define WAIT_MAX_S 60
/* Room for a log's summary. */
#define LATEST_MAX (2 * KIB)

static int describe_state(const struct background *job, struct buffer *text)
{
	const struct job_result *result = &job->result;

	if (!job->ended_ms)
		return buffer_printf(text, "\n[still running]");
	if (*result->message && buffer_printf(text, "\n[%s]", result->message) < 0)
		return -1;
	if (result->status != JOB_EXITED)
		return 0;
	return buffer_printf(text, "\n[exit code: %" PRIu64 "]", result->exit_code);
}

/* A read goes on from the last. What matters of a process that is stopped is how it ended. */
static uint64_t first_offset(const struct tool_spec *spec, const struct background *job)
{
	uint64_t end = job->backlog.end;

	if (spec->job.tool == TOOL_STOP_PROCESS)
		return MAX(job->read_to, end - MIN(end, TOOL_TEXT_MAX));
	return spec->process.offset < 0 ? job->read_to : MIN((uint64_t)spec->process.offset, end);
}

/* Moves `offset` past what it appends. */
static int append_output(const struct background *job, uint64_t *offset, size_t max,
			 struct buffer *text)
{
	struct slice piece;
	bool is_stderr;

	for (; (piece = background_text_at(job, *offset, max, &is_stderr)).size;
	     max -= piece.size) {
		if (buffer_append(text, piece.bytes, piece.size) < 0)
			return -1;
		*offset += piece.size;
	}
	return 0;
}

/* So that nobody has to page through a long log to learn how things stand. */
static int append_latest(const struct background *job, struct buffer *text)
{
	uint64_t end = job->backlog.end, offset = MAX(job->read_to, end - MIN(end, LATEST_MAX));
	bool is_stderr;

	for (int i = 1; i < UTF8_CHAR_MAX && offset < end; i++)
		offset +=
			utf8_is_continuation(*backlog_at(&job->backlog, offset, &is_stderr).bytes);
	return buffer_printf(text, " [they end with:]\n") |
	       append_output(job, &offset, LATEST_MAX, text);
}

static json_t *answer_reading(const struct tool_spec *spec, struct background *job)
{
	AUTO_BUFFER struct buffer text = { 0 };
	uint64_t asked = first_offset(spec, job), first = MAX(asked, job->backlog.start),
		 offset = first;
	uint64_t missed = first - (spec->process.offset < 0 ? job->read_to : asked);
	int failed = 0;

	if (missed)
		failed |=
			buffer_printf(&text, "[%" PRIu64 " earlier bytes are left out]\n", missed);
	failed |= append_output(job, &offset, TOOL_TEXT_MAX, &text);
	job->read_to = offset;
	background_save(job);
	if (job->backlog.end - offset >= (job->ended_ms ? 1 : UTF8_CHAR_MAX)) {
		failed |= buffer_printf(
			&text, "\n[%" PRIu64 " more bytes follow, from offset %" PRIu64 "]",
			job->backlog.end - offset, offset);
		if (spec->process.offset < 0)
			failed |= append_latest(job, &text);
	}
	if (failed || describe_state(job, &text) < 0)
		return NULL;
	return json_pack("{so ss sI}", "plain_text_response", json_lossy(buffer_slice(&text)),
			 "status", job->ended_ms ? job_status_names[job->result.status] : "running",
			 "next_offset", (json_int_t)offset);
}

/* The core does not see a read, so after a wait it is asked whether the key still holds. */
static void on_wake(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	struct background *job = exchange->watched;
	uint64_t now = now_ms();

	if (job && !job->ended_ms && now < invocation->wait_until_ms)
		timer_set(exchange->pause, invocation->wait_until_ms - now);
	else if (request_is_still_authorized(exchange))
		invocation_answer(exchange,
				  job ? answer_reading(&invocation->spec, job)
				      : answer_error("the process's output is no longer kept"));
}

void process_read_or_stop(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	const struct tool_spec *spec = &invocation->spec;
	struct background *job = background_of(handle_find(exchange, spec->process.id));
	int64_t wait_s = MAX(MIN(spec->process.wait_s, WAIT_MAX_S), 0);

	if (!job) {
		invocation_answer(
			exchange,
			answer_error(
				"there is no such process here; give the id from start_process"));
		return;
	}
	if (spec->job.tool == TOOL_STOP_PROCESS) {
		call_send(&job->call, (struct msg){ .type = MSG_CANCEL,
						    .key = exchange->connection->key,
						    .cancel_cause = CANCEL_KILL });
		wait_s = WAIT_MAX_S;
	}
	invocation->wait_until_ms = now_ms() + (uint64_t)wait_s * SECOND_MS;
	background_watch(job, exchange, on_wake);
	exchange_wake(exchange);
}
