/* /v1/sandboxes/{id}/jobs: listing jobs, and reading a background job's state and output. */
#include <inttypes.h>

#include "common/base/units.h"
#include "supervisor/api/handlers.h"
#include "supervisor/api/show.h"
#include "supervisor/http/share.h"
#include "supervisor/jobs/background.h"

/* The core says who may see the sandbox, and which it is: a name may have been another's too. */
static void on_sandbox_found(struct exchange *exchange, const struct msg *msg)
{
	struct handle *handle;

	if (msg->type != MSG_SANDBOX)
		return;

	json_t *jobs = json_array();

	TAILQ_FOREACH(handle, &handles, entry)
		if (handle_place(handle, msg))
			json_array_append_new(jobs, handle_to_json(handle));
	reply_json(exchange, MHD_HTTP_OK, json_pack("{so}", "jobs", jobs));
}

void output_list_jobs(struct exchange *exchange)
{
	request_ask(exchange, (struct msg){ .type = MSG_LIST }, on_sandbox_found);
}

/* Moves `offset` past it. */
static struct slice take_piece(const struct exchange *exchange, const struct background *job,
			       uint64_t *offset, bool *is_stderr)
{
	struct slice piece = exchange->encoding == ENCODING_UTF8
				     ? background_text_at(job, *offset, DATA_MAX, is_stderr)
				     : backlog_at(&job->backlog, *offset, is_stderr);

	piece.size = MIN(piece.size, DATA_MAX);
	*offset += piece.size;
	return piece;
}

static void reply_with_output(struct exchange *exchange, struct background *job, uint64_t asked)
{
	uint64_t start = share_start_work(job->handle.tenant);
	uint64_t offset = MAX(asked, job->backlog.start), dropped = offset - asked;
	struct slice piece;
	struct error err;
	bool is_stderr;
	int failed = 0;

	if (share_check_memory(job->handle.tenant, exchange->connection->only_sandbox,
			       job->backlog.end - offset, &err) < 0) {
		reply_error(exchange, &err);
		return;
	}
	while ((piece = take_piece(exchange, job, &offset, &is_stderr)).size)
		failed |= buffer_append(&exchange->outputs[is_stderr], piece.bytes, piece.size);

	AUTO_JSON json_t *state = handle_to_json(&job->handle);

	failed |= json_object_update_new(state, json_pack("{ss ss sI sI}", "stdout", "", "stderr",
							  "", "dropped_bytes", (json_int_t)dropped,
							  "next_offset", (json_int_t)offset));
	if (job->ended_ms && dropped)
		json_object_set_new(state, "truncated", json_true());
	reply_with_outputs(exchange, failed ? NULL : json_incref(state));
	share_end_work(job->handle.tenant, start);
}

/* Returns whether there was any. */
static bool send_piece(struct exchange *exchange, const struct background *job, uint64_t *offset)
{
	uint64_t first = job->backlog.start;
	bool is_stderr;

	if (*offset < first) {
		reply_event(exchange, "dropped",
			    json_pack("{sI sI}", "bytes", (json_int_t)(first - *offset),
				      "next_offset", (json_int_t)first));
		*offset = first;
	}

	struct slice piece = take_piece(exchange, job, offset, &is_stderr);

	if (piece.size)
		reply_bytes_event(exchange, stream_names[is_stderr], "data", piece, *offset);
	return piece.size;
}

/* Unless it holds the job, a reader who is slow misses output. */
static void on_wake(struct exchange *exchange)
{
	struct background *job = exchange->watched;

	if (!job) {
		reply_failure(exchange, ERR_NOT_FOUND, "the job's output is no longer kept");
		return;
	}
	if (!request_is_still_authorized(exchange))
		return;

	uint64_t start = share_start_work(job->handle.tenant);
	bool has_more = true;

	while (buffer_size(&exchange->unsent) < DATA_MAX && exchange->stream == STREAM_OPEN &&
	       (has_more = send_piece(exchange, job, &exchange->read_to)))
		;
	background_note_read(exchange);
	share_end_work(job->handle.tenant, start);
	if (!has_more && (job->ended_ms || !request_switch(exchange, "follow")))
		reply_last_event(exchange, job->ended_ms ? "result" : "running",
				 handle_to_json(&job->handle));
}

static void stream_output(struct exchange *exchange, struct background *job, uint64_t asked)
{
	if (!request_charge_stream(exchange))
		return;
	background_hold(job, exchange, asked, on_wake);
	exchange->holds_job = request_switch(exchange, "hold");
	reply_open_events(exchange);
}

void output_read(struct exchange *exchange)
{
	const char *encoding = request_parameter(exchange, "encoding") ?: "utf8";
	const char *asked = request_parameter(exchange, "offset") ?: "0";
	bool is_streamed = request_switch(exchange, "follow") || request_switch(exchange, "stream");
	struct handle *handle = request_find_job(exchange);
	struct background *job = background_of(handle);
	struct error err;
	uint64_t offset;

	if (!handle)
		return;
	exchange->encoding = streq(encoding, "base64")               ? ENCODING_BASE64
			     : streq(encoding, "raw") && is_streamed ? ENCODING_RAW
								     : ENCODING_UTF8;
	if (!job)
		reply_failure(
			exchange, ERR_CONFLICT,
			"the job is not in the background, so its output goes to its own caller");
	else if (exchange->encoding == ENCODING_UTF8 && !streq(encoding, "utf8"))
		reply_failure(exchange, ERR_INVALID,
			      "encoding: expected utf8, base64 or, in a stream, raw");
	else if (quantity_parse(UNIT_COUNT, asked, &offset, &err) < 0 || offset > job->backlog.end)
		reply_failure(exchange, ERR_INVALID,
			      "offset: expected a number up to the end of the output, %" PRIu64,
			      job->backlog.end);
	else
		(is_streamed ? stream_output : reply_with_output)(exchange, job, offset);
}

void output_inspect(struct exchange *exchange)
{
	struct handle *handle = request_find_job(exchange);
	struct background *job = background_of(handle);

	if (job && job->ended_ms)
		reply_with_output(exchange, job, 0);
	else if (handle)
		reply_json(exchange, MHD_HTTP_OK, handle_to_json(handle));
}
