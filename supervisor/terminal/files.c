/* The file routes that are transfers. */
#include <strings.h>
#include <time.h>

#include "supervisor/api/entries.h"
#include "supervisor/api/files.h"
#include "supervisor/api/upload.h"
#include "supervisor/terminal/state.h"

#define READ_MAX (16 * MIB)

static const char *path_in(struct exchange *exchange, const char *name)
{
	return terminal_path(exchange, terminal_text(exchange, name, NULL));
}

static void reply_with_folder(struct exchange *exchange, const struct msg *msg)
{
	if (!entries_collect(exchange, msg))
		return;

	AUTO_JSON json_t *home = entries_take_one(exchange);
	const char *own = json_text_or(home, "path", ""), *here = terminal_path(exchange, "") ?: "";

	/* That has a slash at its end. */
	reply_json(exchange, MHD_HTTP_OK,
		   json_pack("{so ss}", "cwd",
			     *here ? json_stringn(here, strlen(here) - 1) : json_string(own),
			     "home", own));
}

/* Its home is where jobs start. */
void terminal_get_folder(struct exchange *exchange)
{
	entries_ask(exchange, (struct file_request){ FILE_STAT, "." }, reply_with_folder);
}

static void on_folder_found(struct exchange *exchange, const struct msg *msg)
{
	if (!entries_collect(exchange, msg))
		return;

	AUTO_JSON json_t *entry = entries_take_one(exchange);
	const char *path = json_text_or(entry, "path", "");

	if (!entry_is_folder(entry) || strlen(path) >= PATH_MAX)
		reply_failure(exchange, ERR_INVALID, "path: %.700s is not a directory", path);
	else
		reply_json(exchange, MHD_HTTP_OK,
			   terminal_set_folder(exchange, path) < 0
				   ? NULL
				   : json_pack("{ss}", "cwd", path));
}

void terminal_change_folder(struct exchange *exchange)
{
	entries_ask(exchange, (struct file_request){ FILE_STAT, path_in(exchange, "path") },
		    on_folder_found);
}

static json_t *translate(const json_t *entry)
{
	struct tm parts = { 0 };

	strptime(json_text_or(entry, "modified_at", ""), "%Y-%m-%dT%H:%M:%S", &parts);
	return json_pack("{sO ss sO sI}", "name", json_object_get(entry, "name"), "type",
			 entry_is_folder(entry) ? "directory" : "file", "size",
			 json_object_get(entry, "size"), "modified", (json_int_t)timegm(&parts));
}

static void on_listed(struct exchange *exchange, const struct msg *msg)
{
	if (!entries_collect(exchange, msg))
		return;

	AUTO_JSON json_t *listing = entries_take_listing(exchange);
	json_t *entries = json_array(), *entry;
	size_t index;

	json_array_foreach(json_object_get(listing, "entries"), index, entry)
		json_array_append_new(entries, translate(entry));
	reply_json(exchange, MHD_HTTP_OK,
		   json_pack("{sO so sO}", "dir", json_object_get(exchange->collected, "path"),
			     "entries", entries, "truncated",
			     json_object_get(listing, "truncated")));
}

static void on_listable(struct exchange *exchange, const struct msg *msg)
{
	if (!entries_collect(exchange, msg))
		return;
	exchange->collected = entries_take_one(exchange);
	entries_ask(exchange,
		    (struct file_request){ FILE_LIST, json_text_or(exchange->collected, "path", ""),
					   .depth = 1 },
		    on_listed);
}

void terminal_list(struct exchange *exchange)
{
	entries_ask(exchange,
		    (struct file_request){
			    FILE_STAT,
			    terminal_path(exchange, terminal_text(exchange, "directory", ".")) },
		    on_listable);
}

/* Open WebUI serves these as its own, so none is a type that can have a script. NULL for any other.
 */
static const char *harmless_type(const char *path, bool only_images)
{
	static const char *const types[][2] = {
		{ ".png", "image/png" }, { ".jpg", "image/jpeg" },  { ".jpeg", "image/jpeg" },
		{ ".gif", "image/gif" }, { ".webp", "image/webp" }, { ".pdf", "application/pdf" }
	};

	for (size_t i = 0; i < COUNT(types) - only_images; i++)
		if (strcasecmp(strrchr(path ?: "", '.') ?: "", types[i][0]) == 0)
			return types[i][1];
	return NULL;
}

void terminal_view(struct exchange *exchange)
{
	const char *path =
		((struct terminal *)exchange->state)->served ?: path_in(exchange, "path");

	files_download(exchange, (struct file_request){ FILE_READ, path },
		       harmless_type(path, false));
}

static void reply_with_lines(struct exchange *exchange, struct slice text)
{
	uint64_t first = (uint64_t)terminal_number(exchange, "start_line", 1),
		 last = (uint64_t)terminal_number(exchange, "end_line", 0) ?: UNLIMITED, count = 0;
	struct slice wanted = { text.bytes, 0 };

	for (size_t at = 0, size; at < text.size; at += size) {
		const uint8_t *end = memchr(text.bytes + at, '\n', text.size - at);

		size = end ? (size_t)(end + 1 - text.bytes) - at : text.size - at;
		if (++count < first)
			wanted.bytes += size;
		else if (count <= last)
			wanted.size += size;
	}
	reply_json(exchange, MHD_HTTP_OK,
		   json_pack("{so sI so}", "path", json_lossy_text(path_in(exchange, "path") ?: ""),
			     "total_lines", (json_int_t)count, "content", json_lossy(wanted)));
}

static void on_read(struct exchange *exchange, const struct msg *msg)
{
	struct buffer *content = exchange->outputs;
	struct slice bytes = msg->data.bytes;
	struct error err;

	if (msg->type != MSG_DATA) {
		if (request_ends_transfer(exchange, msg))
			reply_with_lines(exchange, buffer_slice(content));
	} else if (memchr(bytes.bytes, '\0', bytes.size)) {
		reply_error(exchange,
			    &(struct error){ ERR_INVALID, .errnum = EMEDIUMTYPE,
					     .message = "the file is not text, or an image" });
	} else if (buffer_size(content) > READ_MAX) {
		reply_failure(
			exchange, ERR_TOO_LARGE,
			"the file is over 16 MiB; read a part of it with a command such as sed");
	} else if (exchange_charge(exchange, bytes.size, &err) < 0 ||
		   (buffer_append(content, bytes.bytes, bytes.size) < 0 && error_no_memory(&err))) {
		reply_error(exchange, &err);
	} else {
		exchange_return_credit(exchange);
	}
}

void terminal_read(struct exchange *exchange)
{
	const struct file_request file = { FILE_READ, path_in(exchange, "path") };

	if (harmless_type(file.path, true))
		terminal_view(exchange);
	else
		entries_ask(exchange, file, on_read);
}

static void on_displayed(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_ERROR && msg->error.code == ERR_NOT_FOUND) {
		reply_json(exchange, MHD_HTTP_OK,
			   json_pack("{so sb}", "path",
				     json_lossy_text(path_in(exchange, "path") ?: ""), "exists",
				     false));
	} else if (msg->type == MSG_ERROR) {
		request_pass_error(exchange, msg);
	} else if (entries_collect(exchange, msg)) {
		AUTO_JSON json_t *entry = entries_take_one(exchange);

		reply_json(exchange, MHD_HTTP_OK,
			   json_pack("{sO sb}", "path", json_object_get(entry, "path"), "exists",
				     !entry_is_folder(entry)));
	}
}

void terminal_display(struct exchange *exchange)
{
	request_try(exchange,
		    (struct msg){ MSG_FILE, .file = { FILE_STAT, path_in(exchange, "path") } },
		    on_displayed);
}

static void reply_with_file(struct exchange *exchange, const json_t *entry)
{
	reply_json(exchange, MHD_HTTP_OK,
		   json_pack("{sO sO}", "path", json_object_get(entry, "path"), "size",
			     json_object_get(entry, "size")));
}

static void on_described(struct exchange *exchange, const struct msg *msg)
{
	if (!entries_collect(exchange, msg))
		return;

	AUTO_JSON json_t *entry = entries_take_one(exchange);

	reply_with_file(exchange, entry);
}

void terminal_describe_file(struct exchange *exchange)
{
	entries_ask(exchange,
		    (struct file_request){ FILE_STAT, path_in(exchange, "destination")
							      ?: path_in(exchange, "path") },
		    on_described);
}

static void on_changed(struct exchange *exchange, const struct msg *msg)
{
	if (entries_collect(exchange, msg))
		terminal_describe_file(exchange);
}

void terminal_write(struct exchange *exchange)
{
	const json_t *content = json_object_get(exchange->parsed, "content");

	if (!json_is_string(content)) {
		reply_failure(exchange, ERR_INVALID, "content: expected text");
		return;
	}
	entries_ask(exchange, (struct file_request){ FILE_WRITE, path_in(exchange, "path") },
		    on_changed);
	call_feed(&exchange->call, json_bytes(content), true);
}

static const char *place(struct exchange *exchange, const char *name)
{
	return name && *basename(name)
		       ? terminal_path(exchange,
				       arena_printf(&exchange->arena, "%s/%s",
						    terminal_text(exchange, "directory", "."),
						    basename(name)))
		       : NULL;
}

static void on_uploaded(struct exchange *exchange)
{
	reply_with_file(exchange, json_array_get(exchange->collected, 0));
}

void terminal_upload(struct exchange *exchange)
{
	upload_start(exchange, (struct file_request){ 0 }, place, on_uploaded);
}

void terminal_make_folder(struct exchange *exchange)
{
	entries_ask(exchange, (struct file_request){ FILE_MKDIR, path_in(exchange, "path") },
		    on_changed);
}

/* The page's move never replaces a file. */
static void on_destination_seen(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_ERROR && msg->error.code == ERR_NOT_FOUND)
		entries_ask(exchange,
			    (struct file_request){ FILE_MOVE, path_in(exchange, "source"),
						   path_in(exchange, "destination") },
			    on_changed);
	else if (msg->type == MSG_ERROR)
		request_pass_error(exchange, msg);
	else if (entries_collect(exchange, msg))
		reply_failure(exchange, ERR_CONFLICT, "destination: it exists already");
}

void terminal_move(struct exchange *exchange)
{
	if (!path_in(exchange, "source") || !path_in(exchange, "destination")) {
		reply_failure(exchange, ERR_INVALID, "a move needs a source and a destination");
		return;
	}
	request_try(
		exchange,
		(struct msg){ MSG_FILE, .file = { FILE_STAT, path_in(exchange, "destination") } },
		on_destination_seen);
}

static void on_deleted(struct exchange *exchange, const struct msg *msg)
{
	if (entries_collect(exchange, msg))
		reply_json(exchange, MHD_HTTP_OK,
			   json_pack("{so}", "path",
				     json_lossy_text(path_in(exchange, "path") ?: "")));
}

void terminal_delete(struct exchange *exchange)
{
	entries_ask(exchange, (struct file_request){ FILE_DELETE, path_in(exchange, "path") },
		    on_deleted);
}
