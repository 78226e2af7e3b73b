/* /v1/sandboxes/{id}/files: listing, moving and deleting. What the runner says is untrusted. */
#include <stdio.h>
#include <sys/stat.h>

#include "common/base/units.h"
#include "common/wire/entries.h"
#include "supervisor/api/entries.h"
#include "supervisor/api/handlers.h"
#include "supervisor/api/show.h"

/* With each entry's numbers, and the last one's paths. */
#define ANSWER_MAX (3 * ENTRIES_BYTES_MAX)

static uint64_t take_number(const char **text)
{
	char *rest;
	uint64_t number = strtoull(*text, &rest, 10);

	*text = rest;
	return MIN(number, JSON_INTEGER_MAX);
}

static const char *type_name(uint64_t mode)
{
	return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "dir" : S_ISLNK(mode) ? "symlink" : "other";
}

/* NULL if there is none. */
static json_t *metadata_to_json(const char *lines)
{
	json_t *metadata = *lines ? json_object() : NULL;

	for (const char *end;
	     (end = strchr(lines, '\n')) && json_object_size(metadata) < ATTRIBUTE_ITEMS_MAX;
	     lines = end + 1) {
		const char *equals = memchr(lines, '=', (size_t)(end - lines));

		if (equals)
			json_object_setn_new(
				metadata, lines, (size_t)(equals - lines),
				json_lossy((struct slice){ (const uint8_t *)equals + 1,
							   (size_t)(end - equals - 1) }));
	}
	return metadata;
}

json_t *entry_take(struct slice *fields)
{
	const char *numbers = slice_take_field(fields), *path = slice_take_field(fields);
	const char *target = slice_take_field(fields), *resolved = slice_take_field(fields);
	const char *owner = slice_take_field(fields), *group = slice_take_field(fields);
	const char *metadata = slice_take_field(fields);
	uint64_t mode = take_number(&numbers), size = take_number(&numbers);
	uint64_t seconds = take_number(&numbers), is_unreadable = take_number(&numbers);

	/* clang-format off */
	return !*path ? NULL : json_pack("{so so ss sI sI so so so so* so* ss* so* so*}",
		"name", json_lossy_text(basename(path)),
		"path", json_lossy_text(path),
		"type", type_name(mode),
		"size", (json_int_t)size,
		"mode", (json_int_t)(mode & ALLPERMS),
		"modified_at", time_to_json(seconds * SECOND_MS),
		"owner", json_lossy_text(owner),
		"group", json_lossy_text(group),
		"target", S_ISLNK(mode) ? json_lossy_text(target) : NULL,
		"target_path", *resolved ? json_lossy_text(resolved) : NULL,
		"target_type", *resolved ? type_name(take_number(&numbers)) : NULL,
		"metadata", metadata_to_json(metadata),
		"unreadable", is_unreadable ? json_true() : NULL);
	/* clang-format on */
}

bool entry_is_folder(const json_t *entry)
{
	return streq(json_text_or(entry, "target_type", json_text_or(entry, "type", "")), "dir");
}

json_t *entries_take_one(struct exchange *exchange)
{
	AUTO_BUFFER struct buffer answer = *exchange->outputs;

	*exchange->outputs = (struct buffer){ 0 };
	return entry_take((struct slice[]){ buffer_slice(&answer) });
}

static bool is_only_the_cut(struct slice fields)
{
	return fields.size == sizeof(ENTRIES_CUT) && streq(slice_take_field(&fields), ENTRIES_CUT);
}

json_t *entries_take_listing(struct exchange *exchange)
{
	AUTO_BUFFER struct buffer answer = *exchange->outputs;
	AUTO_JSON json_t *entries = json_array();
	struct slice fields = buffer_slice(&answer);

	*exchange->outputs = (struct buffer){ 0 };
	while (fields.size && !is_only_the_cut(fields) && json_array_size(entries) < ENTRIES_MAX)
		if (json_array_append_new(entries, entry_take(&fields)) < 0)
			return NULL;
	return json_pack("{sO sb}", "entries", entries, "truncated", fields.size > 0);
}

bool entries_collect(struct exchange *exchange, const struct msg *msg)
{
	struct buffer *answer = exchange->outputs;
	struct error err;

	if (msg->type != MSG_DATA)
		return request_ends_transfer(exchange, msg);
	if (buffer_size(answer) > ANSWER_MAX)
		reply_failure(exchange, ERR_UNAVAILABLE,
			      "the sandbox sent more than a listing may");
	else if (exchange_charge(exchange, msg->data.bytes.size, &err) < 0)
		reply_error(exchange, &err);
	else if (buffer_append(answer, msg->data.bytes.bytes, msg->data.bytes.size) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	else
		exchange_return_credit(exchange);
	return false;
}

static void on_listed(struct exchange *exchange, const struct msg *msg)
{
	if (entries_collect(exchange, msg))
		reply_json(exchange, MHD_HTTP_OK, entries_take_listing(exchange));
}

static void on_described(struct exchange *exchange, const struct msg *msg)
{
	if (entries_collect(exchange, msg))
		reply_json(exchange, MHD_HTTP_OK, entries_take_one(exchange));
}

static void on_changed(struct exchange *exchange, const struct msg *msg)
{
	if (entries_collect(exchange, msg))
		reply_empty(exchange);
}

void entries_ask(struct exchange *exchange, struct file_request file, exchange_listener *listener)
{
	request_ask(exchange, (struct msg){ MSG_FILE, .file = file }, listener);
}

static void ask(struct exchange *exchange, struct file_request file, exchange_listener *listener)
{
	file.owner = exchange->fields ? exchange->fields->file.owner
				      : request_parameter(exchange, "owner");
	entries_ask(exchange, file, listener);
}

void entries_list(struct exchange *exchange)
{
	struct file_request file = { FILE_LIST, request_parameter(exchange, "path") ?: "." };
	const char *depth = request_parameter(exchange, "depth") ?: "1";
	struct error err;

	if (quantity_parse(UNIT_COUNT, depth, &file.depth, &err) < 0 || !file.depth ||
	    file.depth > ENTRIES_DEPTH_MAX)
		reply_failure(exchange, ERR_INVALID, "depth: expected a number from 1 to %d",
			      ENTRIES_DEPTH_MAX);
	else
		ask(exchange, file, on_listed);
}

void entries_stat(struct exchange *exchange)
{
	ask(exchange, (struct file_request){ FILE_STAT, request_parameter(exchange, "path") },
	    on_described);
}

void entries_delete(struct exchange *exchange)
{
	ask(exchange, (struct file_request){ FILE_DELETE, request_parameter(exchange, "path") },
	    on_changed);
}

void entries_move(struct exchange *exchange)
{
	const struct file_request *asked = &exchange->fields->file;

	if (!*asked->path || !*asked->to)
		reply_failure(exchange, ERR_INVALID, "%s: it is empty", *asked->to ? "from" : "to");
	else
		ask(exchange, (struct file_request){ FILE_MOVE, asked->path, asked->to },
		    on_changed);
}

void entries_mkdir(struct exchange *exchange)
{
	ask(exchange, (struct file_request){ FILE_MKDIR, exchange->fields->file.path }, on_changed);
}
