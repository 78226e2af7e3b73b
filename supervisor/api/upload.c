#include "supervisor/api/upload.h"

#include <strings.h>

#include "supervisor/api/entries.h"
#include "supervisor/api/request.h"
#include "supervisor/http/reply.h"

#define FILES_MAX 4096
#define PARSER_BUFFER (32 * KIB)

/* What the body's latest bytes held: the start of a file, or more of one. */
struct piece {
	STAILQ_ENTRY(piece) entry;
	const char *path; /* NULL for more */
	struct slice unsent;
	uint8_t bytes[];
};

struct upload {
	struct file_request file;
	upload_placer *place;
	exchange_action *then;
	struct MHD_PostProcessor *parser;
	STAILQ_HEAD(, piece) pieces;
	const char *last_name;
	size_t count;
	bool last_has_bytes, has_ended;
	enum {
		BETWEEN_FILES,
		WRITING,
		COMMITTING
	} step;
};

static void add_piece(struct exchange *exchange, const char *path, struct slice bytes)
{
	struct piece *piece = malloc(sizeof(*piece) + bytes.size);

	if (!piece) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
		return;
	}
	piece->path = path;
	piece->unsent = (struct slice){ memcpy(piece->bytes, bytes.bytes, bytes.size), bytes.size };
	STAILQ_INSERT_TAIL(&exchange->upload->pieces, piece, entry);
}

static void drop_piece(struct upload *upload)
{
	struct piece *piece = STAILQ_FIRST(&upload->pieces);

	STAILQ_REMOVE_HEAD(&upload->pieces, entry);
	free(piece);
}

/* As browsers and httpx write a part's name. The copy lasts as the exchange does. */
static const char *unescape(struct exchange *exchange, const char *name)
{
	static const char *const escapes[][2] = {
		{ "%22", "\"" }, { "%0A", "\n" }, { "%0D", "\r" }, { "\\\\", "\\" }
	};
	char *copy = name ? arena_printf(&exchange->arena, "%s", name) : NULL;

	for (char *at = copy; at && *at; at++)
		for (size_t i = 0; i < COUNT(escapes); i++) {
			const char *rest = after_prefix(at, escapes[i][0]);

			if (rest) {
				*at = *escapes[i][1];
				memmove(at + 1, rest, strlen(rest) + 1);
				break;
			}
		}
	return copy;
}

static void add_file(struct exchange *exchange, const char *name)
{
	struct upload *upload = exchange->upload;
	const char *path = upload->place(exchange, unescape(exchange, name));
	struct error err;

	upload->last_name = arena_printf(&exchange->arena, "%s", name ?: "");
	upload->last_has_bytes = false;
	if (!path || !upload->last_name)
		reply_failure(exchange, ERR_INVALID, "path: it is missing");
	else if (++upload->count > FILES_MAX)
		reply_failure(exchange, ERR_TOO_LARGE, "body: it has over %d files", FILES_MAX);
	else if (exchange_charge(exchange, strlen(path) + strlen(upload->last_name), &err) < 0)
		reply_error(exchange, &err);
	else
		add_piece(exchange, path, slice_of_text(""));
}

/* A part may start with no bytes, and then start again with some. */
static enum MHD_Result on_part(void *context, enum MHD_ValueKind kind UNUSED, const char *field,
			       const char *name, const char *type UNUSED,
			       const char *encoding UNUSED, const char *bytes, uint64_t offset,
			       size_t size)
{
	struct exchange *exchange = context;
	struct upload *upload = exchange->upload;

	if (!field || !streq(field, "file"))
		return MHD_YES;
	if (!offset &&
	    (!upload->last_name || upload->last_has_bytes || !streq(upload->last_name, name ?: "")))
		add_file(exchange, name);
	if (size && !exchange->status)
		add_piece(exchange, NULL, (struct slice){ (const uint8_t *)bytes, size });
	upload->last_has_bytes |= size > 0;
	return exchange->status ? MHD_NO : MHD_YES;
}

static void advance(struct exchange *exchange);

static void on_described(struct exchange *exchange, const struct msg *msg)
{
	if (!entries_collect(exchange, msg))
		return;
	exchange->upload->step = BETWEEN_FILES;
	if (json_array_append_new(exchange->collected, entries_take_one(exchange)) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "the sandbox did not describe the file");
	advance(exchange);
}

static void on_message(struct exchange *exchange, const struct msg *msg)
{
	struct file_request file = exchange->upload->file;

	file.op = FILE_STAT;
	file.metadata.count = 0;
	if (msg->type == MSG_CREDIT)
		advance(exchange);
	else if (!request_ends_transfer(exchange, msg))
		return;
	else if (exchange->upload->step == COMMITTING)
		entries_ask(exchange, file, on_described);
	else
		reply_failure(exchange, ERR_UNAVAILABLE, "the sandbox ended the transfer early");
}

static void advance(struct exchange *exchange)
{
	struct upload *upload = exchange->upload;

	while (!exchange->status && upload->step != COMMITTING) {
		struct piece *piece = STAILQ_FIRST(&upload->pieces);

		if (!piece && !upload->has_ended) {
			exchange_wake(exchange);
			return;
		}
		if (piece && !piece->path) {
			piece->unsent = slice_after(piece->unsent,
						    call_write(&exchange->call, piece->unsent));
			if (piece->unsent.size)
				return;
			drop_piece(upload);
		} else if (upload->step == WRITING) {
			upload->step = COMMITTING;
			call_send(&exchange->call, (struct msg){ .type = MSG_END_INPUT });
		} else if (piece) {
			upload->step = WRITING;
			upload->file.path = piece->path;
			drop_piece(upload);
			entries_ask(exchange, upload->file, on_message);
		} else {
			upload->then(exchange);
			return;
		}
	}
}

static void refuse_parts(struct exchange *exchange)
{
	reply_failure(
		exchange, ERR_INVALID,
		"body: expected whole multipart form data, with a part that is named \"file\"");
}

static size_t on_body(struct exchange *exchange, struct slice bytes)
{
	struct upload *upload = exchange->upload;

	if (!STAILQ_EMPTY(&upload->pieces))
		return 0;
	if (!upload->parser)
		add_piece(exchange, NULL, bytes);
	else if (MHD_post_process(upload->parser, (const char *)bytes.bytes, bytes.size) != MHD_YES)
		refuse_parts(exchange);
	advance(exchange);
	return bytes.size;
}

/* A last part that is cut short is never committed. */
static void on_body_end(struct exchange *exchange)
{
	struct upload *upload = exchange->upload;
	bool is_whole = !upload->parser || MHD_destroy_post_processor(upload->parser) == MHD_YES;

	upload->parser = NULL;
	upload->has_ended = true;
	if (!is_whole || !upload->count)
		refuse_parts(exchange);
	advance(exchange);
}

static void on_close(struct exchange *exchange)
{
	struct upload *upload = exchange->upload;

	if (upload->parser)
		MHD_destroy_post_processor(upload->parser);
	while (!STAILQ_EMPTY(&upload->pieces))
		drop_piece(upload);
}

void upload_start(struct exchange *exchange, struct file_request file, upload_placer *place,
		  exchange_action *then)
{
	struct upload *upload = exchange->upload = request_alloc(exchange, sizeof(*upload));

	if (!upload || !request_charge_stream(exchange))
		return;
	*upload = (struct upload){ file, place, then };
	upload->file.op = FILE_WRITE;
	STAILQ_INIT(&upload->pieces);
	exchange->collected = json_array();
	exchange->on_body = on_body;
	exchange->on_body_end = on_body_end;
	exchange->on_close = on_close;
	if (strncasecmp(exchange_header(exchange, "Content-Type") ?: "", "multipart/", 10) != 0)
		add_file(exchange, NULL);
	else if (!(upload->parser = MHD_create_post_processor(exchange->connection->http,
							      PARSER_BUFFER, on_part, exchange)))
		refuse_parts(exchange);
	advance(exchange);
	exchange_accept(exchange);
}
