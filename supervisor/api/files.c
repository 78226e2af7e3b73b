/* /v1/sandboxes/{id}/files and /archive: bytes in and out, streamed and never looked at. */
#include "supervisor/api/handlers.h"

static void start_transfer(struct exchange *exchange, enum file_op op, exchange_listener *listener)
{
	struct msg request = { MSG_FILE, .file = { op, request_parameter(exchange, "path") } };

	if (request_charge_stream(exchange))
		request_ask(exchange, request, listener);
}

/* The status waits for the first byte, by when the file is known to be readable. */
static void on_download_message(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_DATA) {
		exchange_stream_open(exchange, "application/octet-stream");
		exchange_stream_write(exchange, msg->data.bytes.bytes, msg->data.bytes.size);
	} else if (request_ends_transfer(exchange, msg)) {
		exchange_stream_open(exchange, "application/octet-stream");
		exchange_stream_end(exchange, true);
	}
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
