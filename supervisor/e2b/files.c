/* envd's files, folders and watchers. */
#include <ctype.h>
#include <strings.h>

#include "common/wire/entries.h"
#include "supervisor/api/entries.h"
#include "supervisor/api/files.h"
#include "supervisor/api/upload.h"
#include "supervisor/api/watch.h"
#include "supervisor/e2b/state.h"

#define METADATA_HEADER "X-Metadata-"
#define CHANGES_AT_ONCE 4096

static json_t *permissions_of(const json_t *entry)
{
	json_int_t mode = json_integer_value(json_object_get(entry, "mode"));
	const char *type = json_text_or(entry, "type", "");
	char text[] = "-rwxrwxrwx";

	*text = *(streq(type, "dir") ? "d" : streq(type, "symlink") ? "L" : "-");
	for (int bit = 0; bit < 9; bit++)
		if (!(mode >> bit & 1))
			text[9 - bit] = '-';
	return json_string(text);
}

/* From one of the API's own. */
static json_t *translate(const json_t *entry)
{
	/* clang-format off */
	return !entry ? NULL : json_pack("{sO sO ss sO sI so sO sO sO sb sO* sO*}",
		"name", json_object_get(entry, "name"),
		"path", json_object_get(entry, "path"),
		"type", entry_is_folder(entry) ? "FILE_TYPE_DIRECTORY" : "FILE_TYPE_FILE",
		"size", json_object_get(entry, "size"),
		"mode", json_integer_value(json_object_get(entry, "mode")) & 0777,
		"permissions", permissions_of(entry),
		"owner", json_object_get(entry, "owner"),
		"group", json_object_get(entry, "group"),
		"modifiedTime", json_object_get(entry, "modified_at"),
		"isSymlink", json_object_get(entry, "target") != NULL,
		"symlinkTarget", json_object_get(entry, "target_path") ?: json_object_get(entry, "target"),
		"metadata", json_object_get(entry, "metadata"));
	/* clang-format on */
}

/* A NUL would cut it short, to the name of another file. */
static struct file_request named(struct exchange *exchange, enum file_op op, const char *member)
{
	const json_t *path = e2b_member(exchange->parsed, member);
	struct file_request file = e2b_file(exchange, op, json_string_value(path) ?: "");

	if (path ? !json_is_plain_text(path) : op == FILE_DELETE || op == FILE_MOVE)
		file.path = NULL;
	return file;
}

void e2b_download(struct exchange *exchange)
{
	files_download(exchange,
		       e2b_file(exchange, FILE_READ, request_parameter(exchange, "path") ?: ""),
		       NULL);
}

static enum MHD_Result add_metadata(void *context, enum MHD_ValueKind kind UNUSED, const char *name,
				    const char *value)
{
	struct exchange *exchange = context;
	struct strings *metadata = &exchange->fields->file.metadata;
	char *item = strncasecmp(name, METADATA_HEADER, strlen(METADATA_HEADER)) == 0
			     ? arena_printf(&exchange->arena, "%s=%s",
					    name + strlen(METADATA_HEADER), value ?: "")
			     : NULL;

	for (char *at = item; at && *at != '='; at++)
		*at = (char)tolower((unsigned char)*at);
	if (item)
		metadata->items[metadata->count++] = item;
	return metadata->count > ATTRIBUTE_ITEMS_MAX ? MHD_NO : MHD_YES;
}

static const char *place(struct exchange *exchange, const char *name)
{
	const char *path = request_parameter(exchange, "path") ?: name;

	return path && *path ? e2b_path(exchange, path) : NULL;
}

static void on_uploaded(struct exchange *exchange)
{
	reply_json(exchange, MHD_HTTP_OK, json_incref(exchange->collected));
}

void e2b_upload(struct exchange *exchange)
{
	struct fields *fields = exchange->fields = request_alloc(exchange, sizeof(*fields));
	const char **items = request_alloc(exchange, (ATTRIBUTE_ITEMS_MAX + 1) * sizeof(*items));

	if (!fields || !items)
		return;
	fields->file = e2b_file(exchange, FILE_WRITE, "");
	fields->file.metadata.items = items;
	MHD_get_connection_values(exchange->connection->http, MHD_HEADER_KIND, add_metadata,
				  exchange);
	upload_start(exchange, fields->file, place, on_uploaded);
}

static void on_described(struct exchange *exchange, const struct msg *msg)
{
	if (!entries_collect(exchange, msg))
		return;

	AUTO_JSON json_t *entry = entries_take_one(exchange);

	reply_json(exchange, MHD_HTTP_OK, json_pack("{so}", "entry", translate(entry)));
}

void e2b_stat(struct exchange *exchange)
{
	entries_ask(exchange, named(exchange, FILE_STAT, "path"), on_described);
}

/* Each folder is followed by what it holds. */
static int by_names(const void *first, const void *second)
{
	const char *a = json_text_or(*(json_t *const *)first, "path", ""),
		   *b = json_text_or(*(json_t *const *)second, "path", "");

	for (; *a && *a == *b; a++)
		b++;
	return (*a == '/' ? 1 : 2 * (uint8_t)*a) - (*b == '/' ? 1 : 2 * (uint8_t)*b);
}

static void on_listed(struct exchange *exchange, const struct msg *msg)
{
	if (!entries_collect(exchange, msg))
		return;

	AUTO_JSON json_t *listing = entries_take_listing(exchange), *entries = json_array();
	const json_t *found = json_object_get(listing, "entries");
	size_t count = json_array_size(found);
	json_t **sorted = request_alloc(exchange, (count + 1) * sizeof(json_t *));

	if (!json_is_false(json_object_get(listing, "truncated")))
		reply_failure(
			exchange, ERR_TOO_LARGE,
			"a listing can have %d entries or 2 MiB; list less at once, or run find",
			ENTRIES_MAX);
	if (exchange->status)
		return;
	for (size_t i = 0; i < count; i++)
		sorted[i] = json_array_get(found, i);
	qsort(sorted, count, sizeof(json_t *), by_names);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(entries, translate(sorted[i]));
	reply_json(exchange, MHD_HTTP_OK,
		   json_array_size(entries) == count ? json_pack("{sO}", "entries", entries)
						     : NULL);
}

void e2b_list_folder(struct exchange *exchange)
{
	struct file_request file = named(exchange, FILE_LIST, "path");
	json_int_t depth = json_integer_value(json_object_get(exchange->parsed, "depth"));

	file.depth = (uint64_t)MAX(MIN(depth, ENTRIES_DEPTH_MAX), 1);
	entries_ask(exchange, file, on_listed);
}

static void on_made(struct exchange *exchange, const struct msg *msg)
{
	if (entries_collect(exchange, msg))
		e2b_stat(exchange);
}

static void on_looked_before_making(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_ERROR) {
		entries_ask(exchange, named(exchange, FILE_MKDIR, "path"), on_made);
	} else if (entries_collect(exchange, msg)) {
		AUTO_JSON json_t *entry = entries_take_one(exchange);

		e2b_fail(exchange, entry_is_folder(entry) ? E2B_EXISTS : 0,
			 FORMAT("path: %.700s exists, as a %s", json_text_or(entry, "path", ""),
				json_text_or(entry, "type", "")));
	}
}

void e2b_make_folder(struct exchange *exchange)
{
	request_try(exchange, (struct msg){ MSG_FILE, .file = named(exchange, FILE_STAT, "path") },
		    on_looked_before_making);
}

static void on_moved(struct exchange *exchange, const struct msg *msg)
{
	if (entries_collect(exchange, msg))
		entries_ask(exchange, named(exchange, FILE_STAT, "destination"), on_described);
}

void e2b_move(struct exchange *exchange)
{
	struct file_request file = named(exchange, FILE_MOVE, "source");

	if ((file.to = named(exchange, FILE_MOVE, "destination").path))
		entries_ask(exchange, file, on_moved);
	else
		reply_failure(exchange, ERR_INVALID, "destination: it is missing");
}

static void on_removed(struct exchange *exchange, const struct msg *msg)
{
	bool was_absent = msg->type == MSG_ERROR && msg->error.code == ERR_NOT_FOUND &&
			  after_prefix(msg->error.message, "path: ");

	if (was_absent || (msg->type != MSG_ERROR && entries_collect(exchange, msg)))
		reply_json(exchange, MHD_HTTP_OK, json_object());
	else if (msg->type == MSG_ERROR)
		request_pass_error(exchange, msg);
}

void e2b_remove(struct exchange *exchange)
{
	request_try(exchange,
		    (struct msg){ MSG_FILE, .file = named(exchange, FILE_DELETE, "path") },
		    on_removed);
}

/* If NULL, it has answered. */
static json_t *take_events(struct exchange *exchange, const struct background *job,
			   uint64_t *offset, size_t most)
{
	struct error err;
	AUTO_JSON json_t *changes = watch_take(job, offset, most, &err);
	json_t *events = changes ? json_array() : NULL, *change;
	size_t index;

	if (!changes)
		reply_error(exchange, &err);
	json_array_foreach(changes, index, change) {
		char *type = FORMAT("EVENT_TYPE_%.16s", json_text_or(change, "type", ""));

		for (char *at = type; *at; at++)
			*at = (char)toupper((unsigned char)*at);
		json_array_append_new(
			events, json_pack("{sO ss so*}", "name", json_object_get(change, "name"),
					  "type", type, "entry",
					  json_is_true(json_object_get(job->details, "entries"))
						  ? translate(json_object_get(change, "entry"))
						  : NULL));
	}
	return events;
}

static void send_events(struct exchange *exchange)
{
	AUTO_JSON json_t *events =
		request_is_still_authorized(exchange)
			? take_events(exchange, exchange->watched, &exchange->read_to, WATCH_BATCH)
			: NULL;
	json_t *event;
	size_t index;

	json_array_foreach(events, index, event)
		e2b_send_frame(exchange, json_pack("{sO}", "filesystem", event));
	background_note_read(exchange);
	if (events && e2b_needs_keepalive(exchange))
		e2b_send_frame(exchange, json_pack("{s{}}", "keepalive"));
}

static void describe_watcher(struct exchange *exchange)
{
	background_describe(
		exchange->watched,
		json_pack("{sb}", "entries",
			  json_is_true(json_object_get(exchange->parsed, "includeEntry"))));
}

static void on_streaming(struct exchange *exchange)
{
	describe_watcher(exchange);
	exchange->on_wake = send_events;
	e2b_send_frame(exchange, json_pack("{s{}}", "start"));
}

static void on_watcher_made(struct exchange *exchange)
{
	describe_watcher(exchange);
	watch_keep(exchange);
	reply_json(exchange, MHD_HTTP_OK,
		   json_pack("{ss}", "watcherId", exchange->watched->handle.id));
}

static void start_watching(struct exchange *exchange, exchange_action *then)
{
	watch_start(exchange, named(exchange, FILE_STAT, "path"),
		    json_is_true(json_object_get(exchange->parsed, "recursive")), then);
}

void e2b_watch(struct exchange *exchange)
{
	start_watching(exchange, on_streaming);
}

void e2b_create_watcher(struct exchange *exchange)
{
	start_watching(exchange, on_watcher_made);
}

/* If NULL, it has answered. */
static struct background *find_watcher(struct exchange *exchange)
{
	const char *id = json_text_or(exchange->parsed, "watcherId", "");
	struct background *job = background_of(handle_find(exchange, id));

	if (job && watch_is_one(&job->handle) && !job->call.is_cancelled)
		return job;
	reply_failure(exchange, ERR_NOT_FOUND, "watcher with id %.64s not found", id);
	return NULL;
}

static void poll_now(struct exchange *exchange, const struct msg *msg)
{
	struct background *job = entries_collect(exchange, msg) ? find_watcher(exchange) : NULL;
	json_t *events = job ? take_events(exchange, job, &job->read_to, CHANGES_AT_ONCE) : NULL;

	if (events) {
		background_save(job);
		reply_json(exchange, MHD_HTTP_OK, json_pack("{so}", "events", events));
	}
}

/* A trip to the sandbox first lets the changes that its caller has just made arrive. */
void e2b_poll_watcher(struct exchange *exchange)
{
	entries_ask(exchange, (struct file_request){ FILE_STAT, "/" }, poll_now);
}

void e2b_remove_watcher(struct exchange *exchange)
{
	struct background *job = find_watcher(exchange);

	if (job) {
		call_send(&job->call, (struct msg){ MSG_CANCEL, .key = exchange->connection->key,
						    .cancel_cause = CANCEL_KILL });
		reply_json(exchange, MHD_HTTP_OK, json_object());
	}
}
