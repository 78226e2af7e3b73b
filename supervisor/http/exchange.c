#include "supervisor/http/exchange.h"

#include "supervisor/http/decoder.h"
#include "supervisor/http/share.h"

/* Work on less than this takes a millisecond or two, and is done in the loop. */
#define OFFLOAD_MIN (64 * KIB)

struct exchange *exchange_new(struct connection *connection, const char *method, const char *path)
{
	struct exchange *exchange = connection->exchange = malloc(sizeof(*exchange));

	if (exchange)
		*exchange = (struct exchange){ .connection = connection,
					       .method = method,
					       .path = path };
	connections_touch(connection);
	return exchange;
}

void exchange_free(struct exchange *exchange)
{
	call_abandon(&exchange->call);
	if (exchange->on_close)
		exchange->on_close(exchange);
	if (exchange->on_free)
		exchange->on_free(exchange);
	exchange_allow_silence(exchange, false);
	if (exchange->response)
		MHD_destroy_response(exchange->response);
	share_release_memory(exchange->connection->tenant, exchange->connection->only_sandbox,
			     exchange->charged);
	event_release(exchange->pause);
	exchange->connection->exchange = NULL;
	arena_done(&exchange->arena);
	buffer_done(&exchange->body);
	buffer_done(&exchange->unsent);
	decoder_free(exchange->decoder);
	json_decref(exchange->parsed);
	json_decref(exchange->draft.value);
	for (size_t i = 0; i < exchange->draft.attachment_count; i++)
		buffer_done(&exchange->draft.attachments[i].bytes);
	free(exchange->draft.text);
	free(exchange);
}

const char *exchange_header(const struct exchange *exchange, const char *name)
{
	return MHD_lookup_connection_value(exchange->connection->http, MHD_HEADER_KIND, name);
}

const char *exchange_setting(const struct exchange *exchange, const char *name)
{
	const char *value = exchange_header(exchange, name);

	return value && *value ? value : NULL;
}

uint64_t exchange_declared_size(const struct exchange *exchange)
{
	const char *length = exchange_header(exchange, "Content-Length");

	if (exchange_header(exchange, "Transfer-Encoding"))
		return UNLIMITED;

	uint64_t size = length ? strtoull(length, NULL, 10) : 0;

	return MIN(size, UNLIMITED - 1);
}

static void do_work(void *context)
{
	struct exchange *exchange = context;

	exchange->work(exchange);
}

static void on_work_done(void *context)
{
	struct exchange *exchange = context;
	exchange_action *then = exchange->then;
	uint64_t start = share_start_work(exchange->task.tenant);

	exchange->then = NULL;
	exchange->is_with_worker = false;
	share_spend(exchange->task.tenant, exchange->task.spent_us);
	exchange_wake(exchange);
	if (!exchange->connection->has_hung_up)
		then(exchange);
	share_end_work(exchange->task.tenant, start);
}

/* libmicrohttpd never ends a suspended request, so only such a one is given to a worker. */
static void hand_over(struct exchange *exchange)
{
	if (!exchange->then || !exchange->is_suspended || exchange->is_with_worker)
		return;
	exchange->is_with_worker = true;
	workers_submit(&exchange->task);
}

void exchange_offload(struct exchange *exchange, uint64_t size, exchange_action *work,
		      exchange_action *then)
{
	if (size < OFFLOAD_MIN || exchange->then) {
		work(exchange);
		then(exchange);
		return;
	}
	exchange->task = (struct task){ .tenant = exchange->connection->tenant,
					.size = size,
					.run = do_work,
					.on_done = on_work_done,
					.context = exchange };
	exchange->work = work;
	exchange->then = then;
	hand_over(exchange);
}

enum MHD_Result exchange_suspend(struct exchange *exchange)
{
	exchange->is_suspended = true;
	MHD_suspend_connection(exchange->connection->http);
	hand_over(exchange);
	return MHD_YES;
}

void exchange_wake(struct exchange *exchange)
{
	if (!exchange->is_suspended || exchange->is_with_worker)
		return;
	exchange->is_suspended = false;
	MHD_resume_connection(exchange->connection->http);
	event_active(exchange->connection->daemon, EV_READ, 0);
}

void exchange_accept(struct exchange *exchange)
{
	exchange->is_accepted = true;
	exchange_wake(exchange);
}

void exchange_allow_silence(struct exchange *exchange, bool may_be_silent)
{
	if (may_be_silent != exchange->may_be_silent)
		MHD_set_connection_option(exchange->connection->http, MHD_CONNECTION_OPTION_TIMEOUT,
					  may_be_silent ? 0U : EXCHANGE_TIMEOUT_S);
	exchange->may_be_silent = may_be_silent;
}

static void charge(struct exchange *exchange, uint64_t size)
{
	share_hold_memory(exchange->connection->tenant, exchange->connection->only_sandbox, size);
	exchange->charged += size;
}

int exchange_charge(struct exchange *exchange, uint64_t size, struct error *err)
{
	if (share_check_memory(exchange->connection->tenant, exchange->connection->only_sandbox,
			       size, err) < 0)
		return -1;
	charge(exchange, size);
	return 0;
}

static void on_pause_over(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct exchange *exchange = context;

	if (exchange->owes_credit)
		exchange_return_credit(exchange);
	else
		exchange_wake(exchange);
}

bool exchange_pause(struct exchange *exchange, uint64_t delay_ms)
{
	if (!exchange->pause)
		exchange->pause = evtimer_new(loop, on_pause_over, exchange);
	if (exchange->pause)
		timer_set(exchange->pause, delay_ms);
	return exchange->pause;
}

bool exchange_pause_if_over_share(struct exchange *exchange)
{
	uint64_t delay_ms = share_delay_ms(exchange->connection->tenant);

	return delay_ms && exchange_pause(exchange, delay_ms);
}

void exchange_return_credit(struct exchange *exchange)
{
	exchange->owes_credit = exchange_pause_if_over_share(exchange);
	if (!exchange->owes_credit)
		share_expect_output(exchange->connection->tenant,
				    call_return_credit(&exchange->call));
}

void exchange_add_header(struct exchange *exchange, const char *name, const char *value)
{
	if (exchange->response && value)
		MHD_add_response_header(exchange->response, name, value);
}

static void set_response(struct exchange *exchange, unsigned status, const char *type,
			 struct MHD_Response *response)
{
	exchange->status = status;
	exchange->response = response;
	connections_touch(exchange->connection);
	exchange_add_header(exchange, "Content-Type", type);
	/* A sandbox's bytes must never be taken for a page, or be kept by a proxy. */
	exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
	exchange_add_header(exchange, "Cache-Control", "no-store");
	if (exchange->allowed_origin) {
		exchange_add_header(exchange, "Access-Control-Allow-Origin",
				    exchange->allowed_origin);
		exchange_add_header(exchange, "Access-Control-Allow-Credentials", "true");
		exchange_add_header(exchange, "Access-Control-Expose-Headers",
				    "Mcp-Session-Id, Retry-After");
		exchange_add_header(exchange, "Vary", "Origin");
	}
	exchange_wake(exchange);
}

void exchange_reply_constant(struct exchange *exchange, const char *type, struct slice body)
{
	if (!exchange->status)
		set_response(exchange, MHD_HTTP_OK, type,
			     MHD_create_response_from_buffer(body.size, unconst(body.bytes),
							     MHD_RESPMEM_PERSISTENT));
}

void exchange_reply(struct exchange *exchange, unsigned status, const char *type, char *body,
		    size_t size)
{
	struct MHD_Response *response =
		exchange->status
			? NULL
			: MHD_create_response_from_buffer(size, body, MHD_RESPMEM_MUST_FREE);

	if (!response)
		free(body);
	if (exchange->status)
		return;
	if (exchange->connection->knows_key)
		charge(exchange, size);
	if (response)
		exchange->reply_body = (struct slice){ (const uint8_t *)body, size };
	exchange_allow_silence(exchange, false);
	set_response(exchange, status, type, response);
}

static void send_draft(struct exchange *exchange)
{
	struct draft *draft = &exchange->draft;
	char *text = draft->text;

	/* The text is charged in the draft's place. */
	share_release_memory(exchange->connection->tenant, exchange->connection->only_sandbox,
			     draft->charged);
	exchange->charged -= draft->charged;
	exchange->status = 0;
	draft->text = NULL;
	exchange_reply(exchange, text ? draft->status : MHD_HTTP_SERVICE_UNAVAILABLE, draft->type,
		       text, draft->size);
}

void exchange_reply_drafted(struct exchange *exchange, uint64_t size, exchange_action *write)
{
	exchange->status = exchange->draft.status;
	if (exchange->connection->knows_key)
		charge(exchange, exchange->draft.charged = size);
	exchange_offload(exchange, size, write, send_draft);
}

static ssize_t on_stream_read(void *context, uint64_t position UNUSED, char *out, size_t capacity)
{
	struct exchange *exchange = context;

	if (exchange->on_room && exchange->stream == STREAM_OPEN &&
	    buffer_size(&exchange->unsent) < DATA_MAX && !exchange_pause_if_over_share(exchange))
		exchange->on_room(exchange);

	size_t size = MIN(capacity, buffer_size(&exchange->unsent));

	if (exchange->connection->has_hung_up)
		return MHD_CONTENT_READER_END_WITH_ERROR;
	memcpy(out, buffer_bytes(&exchange->unsent), size);
	buffer_consume(&exchange->unsent, size);
	if (buffer_size(&exchange->unsent) < DATA_MAX)
		exchange_return_credit(exchange);
	if (size)
		return (ssize_t)size;
	if (exchange->stream == STREAM_OPEN)
		exchange_suspend(exchange);
	return exchange->stream == STREAM_OPEN    ? 0
	       : exchange->stream == STREAM_ENDED ? MHD_CONTENT_READER_END_OF_STREAM
						  : MHD_CONTENT_READER_END_WITH_ERROR;
}

void exchange_stream_open(struct exchange *exchange, const char *type)
{
	if (exchange->status)
		return;
	exchange->stream = STREAM_OPEN;
	exchange_allow_silence(exchange, true);
	set_response(exchange, MHD_HTTP_OK, type,
		     MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, DATA_MAX, on_stream_read,
						       exchange, NULL));
	exchange_add_header(exchange, "X-Accel-Buffering", "no");
}

void exchange_stream_write(struct exchange *exchange, const void *bytes, size_t size)
{
	if (exchange->stream == STREAM_OPEN && buffer_append(&exchange->unsent, bytes, size) < 0)
		exchange_stream_end(exchange, false);
	exchange_wake(exchange);
}

void exchange_stream_end(struct exchange *exchange, bool is_whole)
{
	connections_touch(exchange->connection);
	if (exchange->stream == STREAM_OPEN)
		exchange->stream = is_whole ? STREAM_ENDED : STREAM_BROKEN;
	exchange_wake(exchange);
}
