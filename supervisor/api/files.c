/* /v1/sandboxes/{id}/files and /archive: bytes in and out, streamed and never looked at. */
#include "supervisor/api/files.h"
#include "supervisor/api/handlers.h"

/* One too many is refused as the request is sent. */
static enum MHD_Result add_metadata(void *context, enum MHD_ValueKind kind UNUSED, const char *name,
				    const char *value)
{
	struct strings *metadata = context;

	if (streq(name, "metadata"))
		metadata->items[metadata->count++] = value;
	return metadata->count > ATTRIBUTE_ITEMS_MAX ? MHD_NO : MHD_YES;
}

static void start_transfer(struct exchange *exchange, enum file_op op, exchange_listener *listener)
{
	const char *metadata[ATTRIBUTE_ITEMS_MAX + 1];
	struct msg request = { MSG_FILE, .file = { op, request_parameter(exchange, "path"),
						   .owner = request_parameter(exchange, "owner"),
						   .metadata = { metadata } } };

	MHD_get_connection_values(exchange->connection->http, MHD_GET_ARGUMENT_KIND, add_metadata,
				  &request.file.metadata);
	if (request_charge_stream(exchange))
		request_ask(exchange, request, listener);
}

/* The status waits for the first byte, by when the file is known to be readable. */
static void on_download_message(struct exchange *exchange, const struct msg *msg)
{
	const char *type = exchange->draft.type ?: "application/octet-stream";

	if (msg->type == MSG_DATA) {
		exchange_stream_open(exchange, type);
		exchange_stream_write(exchange, msg->data.bytes.bytes, msg->data.bytes.size);
	} else if (request_ends_transfer(exchange, msg)) {
		exchange_stream_open(exchange, type);
		exchange_stream_end(exchange, true);
	}
}

void files_download(struct exchange *exchange, struct file_request file, const char *type)
{
	exchange->draft.type = type;
	if (request_charge_stream(exchange))
		request_ask(exchange, (struct msg){ MSG_FILE, .file = file }, on_download_message);
}

void files_read(struct exchange *exchange)
{
	start_transfer(exchange, FILE_READ, on_download_message);
}

void files_pack(struct exchange *exchange)
{
	/* Should a proxy drop the trailer, an archive still shows that it is not whole. */
	exchange->may_end_in_error = strcasestr(exchange_header(exchange, "TE") ?: "", "trailers");
	start_transfer(exchange, FILE_PACK, on_download_message);
}

/* It may come from a slow program. The core bounds how many transfers there are, and how long. */
static void accept_upload(struct exchange *exchange, uint64_t max_bytes)
{
	if (!request_admit_body(exchange, max_bytes))
		return;
	exchange_allow_silence(exchange, true);
	exchange_accept(exchange);
}

static void on_upload_message(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_STARTED)
		accept_upload(exchange, msg->started.max_input);
	else if (msg->type == MSG_CREDIT)
		exchange_wake(exchange);
	else if (request_ends_transfer(exchange, msg))
		reply_empty(exchange);
}

static size_t on_upload_body(struct exchange *exchange, struct slice bytes)
{
	return call_write(&exchange->call, bytes);
}

/* A body that is cut short never gets here, so its file is never committed. */
static void on_upload_end(struct exchange *exchange)
{
	call_send(&exchange->call, (struct msg){ .type = MSG_END_INPUT });
}

static void start_upload(struct exchange *exchange, enum file_op op)
{
	exchange->on_body = on_upload_body;
	exchange->on_body_end = on_upload_end;
	start_transfer(exchange, op, on_upload_message);
}

void files_write(struct exchange *exchange)
{
	start_upload(exchange, FILE_WRITE);
}

void files_unpack(struct exchange *exchange)
{
	start_upload(exchange, request_switch(exchange, "keep_types") ? FILE_COPY : FILE_UNPACK);
}
