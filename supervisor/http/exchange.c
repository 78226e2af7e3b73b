#include "supervisor/http/exchange.h"

#include "supervisor/http/decoder.h"
#include "supervisor/http/share.h"

/* Work on less than this takes a millisecond or two, and is done in the loop. */
#define OFFLOAD_MIN (64 * KIB)

static void on_pause_over(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	exchange_return_credit(context);
	exchange_wake(context);
}

static void set_charge(struct exchange *exchange, uint64_t size)
{
	share_set_memory(exchange->connection->tenant, exchange->connection->only_sandbox,
			 &exchange->charged, size);
}

struct exchange *exchange_new(struct connection *connection, const char *method, const char *path)
{
	struct exchange *exchange = malloc(sizeof(*exchange));
	struct event *pause = exchange ? evtimer_new(loop, on_pause_over, exchange) : NULL;

	if (!pause) {
		free(exchange);
		return NULL;
	}
	*exchange = (struct exchange){ connection, method, path, .pause = pause };
	connections_touch(connection);
	return connection->exchange = exchange;
}

void exchange_abandon(struct exchange *exchange)
{
	call_abandon(&exchange->call);
	if (exchange->on_abandon)
		exchange->on_abandon(exchange);
}

void exchange_free(struct exchange *exchange)
{
	exchange_abandon(exchange);
	if (exchange->on_close)
		exchange->on_close(exchange);
	if (exchange->end_turn)
		exchange->end_turn(exchange);
	if (exchange->watched)
		LIST_REMOVE(exchange, watcher);
	exchange_allow_silence(exchange, false);
	if (exchange->response)
		MHD_destroy_response(exchange->response);
	set_charge(exchange, 0);
	event_free(exchange->pause);
	for (size_t i = 0; i < COUNT(exchange->upgraded); i++)
		event_release(exchange->upgraded[i]);
	exchange->connection->exchange = NULL;
	arena_done(&exchange->arena);
	buffer_done(&exchange->body);
	buffer_done(&exchange->unsent);
	decoder_free(exchange->decoder);
	json_decref(exchange->parsed);
	json_decref(exchange->draft.value);
	json_decref(exchange->collected);
	for (size_t i = 0; i < COUNT(exchange->outputs); i++)
		buffer_done(&exchange->outputs[i]);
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

static void on_work_done(struct exchange *exchange)
{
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
	exchange->task =
		(struct task){ exchange->connection->tenant, size, exchange, work, on_work_done };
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
	if (*exchange->upgraded && exchange->on_upgraded)
		event_active(exchange->upgraded[1], EV_WRITE, 0);
	if (!exchange->is_suspended || exchange->is_with_worker || *exchange->upgraded)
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

int exchange_charge(struct exchange *exchange, uint64_t size, struct error *err)
{
	if (share_check_memory(exchange->connection->tenant, exchange->connection->only_sandbox,
			       size, err) < 0)
		return -1;
	set_charge(exchange, exchange->charged + size);
	return 0;
}

bool exchange_pause_if_over_share(struct exchange *exchange)
{
	uint64_t delay_ms = share_delay_ms(exchange->connection->tenant);

	if (delay_ms)
		timer_set(exchange->pause, delay_ms);
	return delay_ms;
}

void exchange_return_credit(struct exchange *exchange)
{
	uint64_t delay_ms = share_return_credit(exchange->connection->tenant, &exchange->call);

	if (delay_ms)
		timer_set(exchange->pause, delay_ms);
}

void exchange_add_header(struct exchange *exchange, const char *name, const char *value)
{
	if (exchange->response && value)
		MHD_add_response_header(exchange->response, name, value);
}

static void set_response(struct exchange *exchange, unsigned status, struct MHD_Response *response)
{
	exchange->status = status;
	exchange->response = response;
	connections_touch(exchange->connection);
	exchange_wake(exchange);
}

static void add_usual_headers(struct exchange *exchange, const char *type)
{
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
}

void exchange_reply_constant(struct exchange *exchange, const char *type, struct slice body)
{
	if (exchange->status)
		return;
	set_response(exchange, MHD_HTTP_OK,
		     MHD_create_response_from_buffer(body.size, unconst(body.bytes),
						     MHD_RESPMEM_PERSISTENT));
	add_usual_headers(exchange, type);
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
		set_charge(exchange, exchange->charged + size);
	if (response)
		exchange->reply_body = (struct slice){ (const uint8_t *)body, size };
	exchange_allow_silence(exchange, false);
	set_response(exchange, status, response);
	add_usual_headers(exchange, type);
}

static void send_draft(struct exchange *exchange)
{
	struct draft *draft = &exchange->draft;
	char *text = draft->text;
	unsigned status = text ? exchange->status : MHD_HTTP_SERVICE_UNAVAILABLE;

	/* The text is charged in the draft's place. */
	set_charge(exchange, exchange->charged - draft->charged);
	exchange->status = 0;
	draft->text = NULL;
	exchange_reply(exchange, status, draft->type, text, draft->size);
}

void exchange_reply_drafted(struct exchange *exchange, unsigned status, uint64_t size,
			    exchange_action *write)
{
	exchange->status = status;
	exchange->draft.charged = exchange->connection->knows_key ? size : 0;
	set_charge(exchange, exchange->charged + exchange->draft.charged);
	exchange_offload(exchange, size, write, send_draft);
}

static ssize_t on_stream_read(void *context, uint64_t position UNUSED, char *out, size_t capacity)
{
	struct exchange *exchange = context;

	if (exchange->on_wake && exchange->stream == STREAM_OPEN &&
	    buffer_size(&exchange->unsent) < DATA_MAX && !exchange_pause_if_over_share(exchange))
		exchange->on_wake(exchange);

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

void exchange_stream_open_as(struct exchange *exchange, unsigned status, uint64_t size)
{
	if (exchange->status)
		return;
	exchange->stream = STREAM_OPEN;
	exchange_allow_silence(exchange, true);
	set_response(exchange, status,
		     MHD_create_response_from_callback(size == UNLIMITED ? MHD_SIZE_UNKNOWN : size,
						       DATA_MAX, on_stream_read, exchange, NULL));
	exchange_add_header(exchange, "X-Accel-Buffering", "no");
}

void exchange_stream_open(struct exchange *exchange, const char *type)
{
	if (exchange->status)
		return;
	exchange_stream_open_as(exchange, MHD_HTTP_OK, UNLIMITED);
	add_usual_headers(exchange, type);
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
