#include "supervisor/api/watch.h"

#include "common/wire/entries.h"
#include "supervisor/api/entries.h"
#include "supervisor/api/fields.h"
#include "supervisor/api/handlers.h"
#include "supervisor/api/request.h"
#include "supervisor/http/reply.h"

#define COMMAND "(watch)"
/* More than its paths and metadata can take. */
#define CHANGE_MAX (256 * KIB)

bool watch_is_one(const struct handle *handle)
{
	return streq(handle->command, COMMAND);
}

/* Returns whether a whole one is there. */
static bool read_change(const struct background *job, uint64_t offset, struct buffer *change)
{
	struct slice piece;
	bool is_stderr;

	for (size_t fields = 0; fields < CHANGE_FIELDS;) {
		piece = backlog_at(&job->backlog, offset + buffer_size(change), &is_stderr);

		size_t size = 0;

		while (size < piece.size && fields < CHANGE_FIELDS)
			fields += !piece.bytes[size++];
		if (!size || buffer_size(change) > CHANGE_MAX ||
		    buffer_append(change, piece.bytes, size) < 0)
			return false;
	}
	return true;
}

json_t *watch_take(const struct background *job, uint64_t *offset, size_t most, struct error *err)
{
	AUTO_JSON json_t *changes = json_array();
	AUTO_BUFFER struct buffer change = { 0 };

	if (!job || *offset < job->backlog.start) {
		error_set(err, ERR_TOO_LARGE,
			  "changes came faster than they were read, and some are lost");
		return NULL;
	}
	for (; json_array_size(changes) < most && read_change(job, *offset, &change);
	     buffer_truncate(&change, 0)) {
		struct slice fields = buffer_slice(&change);
		const char *kind = slice_take_field(&fields), *name = slice_take_field(&fields);

		if (json_array_append_new(changes,
					  json_pack("{so so so*}", "type", json_lossy_text(kind),
						    "name", json_lossy_text(*name ? name : "."),
						    "entry", entry_take(&fields))) < 0) {
			error_no_memory(err);
			return NULL;
		}
		*offset += buffer_size(&change);
	}
	if (!changes)
		error_no_memory(err);
	if (!changes || json_array_size(changes) || !job->ended_ms)
		return json_incref(changes);
	error_set(err, ERR_CONFLICT, "%s",
		  *job->result.message ? job->result.message
				       : "the watch has ended, or its folder has gone");
	return NULL;
}

static void stop(struct exchange *exchange)
{
	if (exchange->watched)
		call_send(&exchange->watched->call,
			  (struct msg){ MSG_CANCEL, .cancel_cause = CANCEL_DISCONNECT });
	background_let_go(exchange);
}

void watch_keep(struct exchange *exchange)
{
	exchange->watched->read_to = exchange->read_to;
	exchange->on_close = background_let_go;
	background_save(exchange->watched);
}

static void await_ready(struct exchange *exchange)
{
	struct error err;
	AUTO_JSON json_t *first = watch_take(exchange->watched, &exchange->read_to, 1, &err);

	if (!first)
		reply_error(exchange, &err);
	else if (json_array_size(first))
		exchange->on_watching(exchange);
}

static void on_message(struct exchange *exchange, const struct msg *msg)
{
	struct background *job =
		msg->type == MSG_STARTED ? background_adopt(exchange, msg, false, UNLIMITED) : NULL;

	if (job) {
		background_hold(job, exchange, 0, await_ready);
		exchange->on_close = stop;
	} else if (msg->type == MSG_ERROR) {
		request_pass_error(exchange, msg);
	}
}

static void on_described(struct exchange *exchange, const struct msg *msg)
{
	static const char *argv[] = { COMMAND };

	if (!entries_collect(exchange, msg))
		return;

	AUTO_JSON json_t *folder = entries_take_one(exchange);
	const struct job_request job = { .argv = { argv, COUNT(argv) },
					 .cwd = json_text_or(folder, "path", ""),
					 .watch = exchange->fields->job.watch,
					 .streamed = true,
					 .is_background = true };

	if (entry_is_folder(folder))
		request_exec(exchange, &job, slice_of_text(""), false, on_message);
	else
		reply_failure(exchange, ERR_CONFLICT, "path: %.700s is not a directory", job.cwd);
}

void watch_start(struct exchange *exchange, struct file_request folder, bool is_recursive,
		 exchange_action *then)
{
	if (!(exchange->fields = request_alloc(exchange, sizeof(struct fields))) ||
	    !request_charge_stream(exchange))
		return;
	exchange->fields->job.watch = is_recursive ? WATCH_TREE : WATCH_FOLDER;
	exchange->on_watching = then;
	folder.op = FILE_STAT;
	entries_ask(exchange, folder, on_described);
}

static void send_changes(struct exchange *exchange)
{
	struct error err;
	json_t *change;
	size_t index;

	if (!request_is_still_authorized(exchange))
		return;

	AUTO_JSON json_t *changes =
		watch_take(exchange->watched, &exchange->read_to, WATCH_BATCH, &err);

	if (!changes)
		reply_error(exchange, &err);
	json_array_foreach(changes, index, change)
		reply_event(exchange, "change", json_incref(change));
	background_note_read(exchange);
}

static void open_events(struct exchange *exchange)
{
	exchange->on_wake = send_changes;
	reply_event(exchange, "start", json_pack("{ss}", "id", exchange->watched->handle.id));
}

static void start_stream(struct exchange *exchange)
{
	watch_start(exchange,
		    (struct file_request){ .path = request_parameter(exchange, "path") ?: "." },
		    request_switch(exchange, "recursive"), open_events);
}

void watch_stream(struct exchange *exchange)
{
	exchange->on_body_end = start_stream;
	exchange_accept(exchange);
}
