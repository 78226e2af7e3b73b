/* /v1/sandboxes/{id}/jobs: listing jobs, and reading a background job's state and output. */
#include <inttypes.h>

#include "common/base/units.h"
#include "supervisor/api/handlers.h"
#include "supervisor/api/job.h"
#include "supervisor/api/provision.h"
#include "supervisor/http/share.h"
#include "supervisor/jobs/background.h"

json_t *handle_to_json(struct handle *handle)
{
	const struct background *job = background_of(handle);
	/* clang-format off */
	json_t *state = json_pack("{ss ss ss so so sb}",
		"id", handle->id,
		"sandbox", handle->sandbox_id,
		"status", "running",
		"command", json_lossy_text(handle->command),
		"started_at", time_to_json(handle->started_unix_ms),
		"background", handle->is_background);
	/* clang-format on */

	if (job && job->notice)
		json_object_set_new(state, "notice", json_copy(job->notice));
	if (job && job->has_ended) {
		json_object_update_new(state, result_to_json(&job->result, job->uses_shell));
		json_object_del(state, "stdout");
		json_object_del(state, "stderr");
	}
	return state;
}

/* The core says who may see the sandbox, and which it is: a name may have been another's too. */
static void on_sandbox_found(struct exchange *exchange, const struct msg *msg)
{
	struct handle *handle;

	if (msg->type == MSG_ERROR)
		request_pass_error(exchange, msg);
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
	request_try(exchange, (struct msg){ .type = MSG_LIST }, on_sandbox_found);
}

static void on_whose_sandbox(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_SANDBOX)
		reply_failure(exchange, ERR_DENIED,
			      "sandbox \"%s\" is tenant %s's: an admin can list its jobs, and stop "
			      "or remove it, but cannot read or steer a job",
			      exchange->sandbox, msg->info.tenant);
	else
		reply_failure(exchange, ERR_NOT_FOUND,
			      "sandbox \"%s\" has no running job \"%s\", and no result of one",
			      exchange->sandbox, exchange->job);
}

/* An admin, who can list another tenant's job, is told why it is refused. */
struct handle *output_find_job(struct exchange *exchange)
{
	struct handle *job = handle_find(exchange, exchange->job);

	if (!job && handle_is_anothers(exchange))
		request_try(exchange, (struct msg){ .type = MSG_LIST }, on_whose_sandbox);
	else if (!job)
		on_whose_sandbox(exchange, &(struct msg){ .type = MSG_DONE });
	return job;
}

struct reading {
	struct watcher watcher;
	enum encoding encoding;
	uint64_t offset;
	bool is_streamed, follows;
};

/* Moves past what is no longer held, and returns how much that was. */
static uint64_t skip_dropped(struct reading *reading, const struct background *job)
{
	uint64_t dropped = job->backlog.start - MIN(reading->offset, job->backlog.start);

	reading->offset += dropped;
	return dropped;
}

static struct slice take_piece(struct reading *reading, const struct background *job,
			       bool *is_stderr)
{
	struct slice piece = reading->encoding == ENCODING_UTF8
				     ? background_text_at(job, reading->offset, DATA_MAX, is_stderr)
				     : backlog_at(&job->backlog, reading->offset, is_stderr);

	piece.size = MIN(piece.size, DATA_MAX);
	reading->offset += piece.size;
	return piece;
}

static void reply_with_output(struct exchange *exchange, struct reading *reading,
			      struct background *job)
{
	AUTO_BUFFER struct buffer out = { 0 };
	AUTO_BUFFER struct buffer errors = { 0 };
	uint64_t start = share_start_work(job->handle.tenant), dropped = skip_dropped(reading, job);
	struct slice piece;
	struct error err;
	bool is_stderr;
	int failed = 0;

	if (share_check_memory(job->handle.tenant, exchange->connection->only_sandbox,
			       job->backlog.end - reading->offset, &err) < 0) {
		reply_error(exchange, &err);
		return;
	}
	while ((piece = take_piece(reading, job, &is_stderr)).size)
		failed |= buffer_append(is_stderr ? &errors : &out, piece.bytes, piece.size);

	AUTO_JSON json_t *state = handle_to_json(&job->handle);

	failed |= json_object_update_new(
		state, json_pack("{ss ss sI sI}", "stdout", "", "stderr", "", "dropped_bytes",
				 (json_int_t)dropped, "next_offset", (json_int_t)reading->offset));
	if (job->has_ended && dropped)
		json_object_set_new(state, "truncated", json_true());
	reply_attach(exchange, "stdout", &out, reading->encoding == ENCODING_BASE64);
	reply_attach(exchange, "stderr", &errors, reading->encoding == ENCODING_BASE64);
	reply_json(exchange, MHD_HTTP_OK, failed ? NULL : json_incref(state));
	share_end_work(job->handle.tenant, start);
}

/* Returns whether there was any. */
static bool send_piece(struct exchange *exchange, struct reading *reading)
{
	const struct background *job = reading->watcher.job;
	uint64_t dropped = skip_dropped(reading, job);
	bool is_stderr;

	if (dropped)
		reply_event(exchange, "dropped",
			    json_pack("{sI sI}", "bytes", (json_int_t)dropped, "next_offset",
				      (json_int_t)reading->offset));

	struct slice piece = take_piece(reading, job, &is_stderr);

	if (piece.size && reading->encoding == ENCODING_RAW)
		reply_raw_event(exchange, stream_names[is_stderr], piece);
	else if (piece.size)
		reply_event(exchange, stream_names[is_stderr],
			    json_pack("{so sI}", "data",
				      reading->encoding == ENCODING_BASE64 ? json_base64(piece)
									   : json_lossy(piece),
				      "next_offset", (json_int_t)reading->offset));
	return piece.size;
}

/* A reader who is slow misses output, and never holds up the job. */
static void on_room(struct exchange *exchange)
{
	struct reading *reading = exchange->state;
	struct background *job = reading->watcher.job;

	if (!job) {
		reply_failure(exchange, ERR_NOT_FOUND, "the job's output is no longer kept");
		return;
	}
	if (!request_is_still_authorized(exchange))
		return;

	uint64_t start = share_start_work(job->handle.tenant);
	bool has_more = true;

	while (buffer_size(&exchange->unsent) < DATA_MAX && exchange->stream == STREAM_OPEN &&
	       (has_more = send_piece(exchange, reading)))
		;
	share_end_work(job->handle.tenant, start);
	if (has_more || (reading->follows && !job->has_ended))
		return;
	reply_event(exchange, job->has_ended ? "result" : "running", handle_to_json(&job->handle));
	exchange_stream_end(exchange, true);
}

static void on_close(struct exchange *exchange)
{
	watcher_stop(&((struct reading *)exchange->state)->watcher);
}

/* A failure is answered, and gives -1. */
static int read_parameters(struct exchange *exchange, struct reading *reading,
			   const struct background *job)
{
	const char *encoding = request_parameter(exchange, "encoding") ?: "utf8";
	const char *offset = request_parameter(exchange, "offset") ?: "0";
	struct error err;

	reading->follows = request_switch(exchange, "follow");
	reading->is_streamed = reading->follows || request_switch(exchange, "stream");
	reading->encoding = streq(encoding, "base64")                        ? ENCODING_BASE64
			    : streq(encoding, "raw") && reading->is_streamed ? ENCODING_RAW
									     : ENCODING_UTF8;
	if (reading->encoding == ENCODING_UTF8 && !streq(encoding, "utf8"))
		reply_failure(exchange, ERR_INVALID,
			      "encoding: expected utf8, base64 or, in a stream, raw");
	else if (quantity_parse(UNIT_COUNT, offset, &reading->offset, &err) < 0 ||
		 reading->offset > job->backlog.end)
		reply_failure(exchange, ERR_INVALID,
			      "offset: expected a number up to the end of the output, %" PRIu64,
			      job->backlog.end);
	return exchange->status ? -1 : 0;
}

void output_read(struct exchange *exchange)
{
	struct handle *handle = output_find_job(exchange);
	struct background *job = background_of(handle);
	struct reading *reading;

	if (handle && !job)
		reply_failure(
			exchange, ERR_CONFLICT,
			"the job is not in the background, so its output goes to its own caller");
	if (!job || !(reading = request_new_state(exchange, sizeof(*reading), on_close)) ||
	    read_parameters(exchange, reading, job) < 0)
		return;
	if (!reading->is_streamed) {
		reply_with_output(exchange, reading, job);
	} else if (request_charge_stream(exchange)) {
		exchange->on_room = on_room;
		exchange->has_raw_events = reading->encoding == ENCODING_RAW;
		watcher_start(&reading->watcher, job, exchange, exchange_wake);
		reply_open_events(exchange);
	}
}

void output_inspect(struct exchange *exchange)
{
	struct handle *handle = output_find_job(exchange);
	struct background *job = background_of(handle);

	if (job && job->has_ended)
		reply_with_output(exchange, &(struct reading){ 0 }, job);
	else if (handle)
		reply_json(exchange, MHD_HTTP_OK, handle_to_json(handle));
}
