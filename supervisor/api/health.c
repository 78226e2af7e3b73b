/* /health, which needs no key. Only the core knows, and one that does not answer does no work. */
#include "common/wire/loop.h"
#include "supervisor/api/handlers.h"

/* Longer than the core waits for an engine. */
#define ANSWER_TIMEOUT_MS (3 * SECOND_MS)

static void stop_timer(struct exchange *exchange)
{
	event_release(exchange->state);
	exchange->state = NULL;
}

static void on_timeout(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct exchange *exchange = context;

	if (!exchange->status)
		reply_failure(exchange, ERR_UNAVAILABLE, "the server cannot take work");
}

static void on_healthy(struct exchange *exchange, const struct msg *msg UNUSED)
{
	reply_json(exchange, MHD_HTTP_OK, json_pack("{ss}", "status", "ok"));
}

void health_report(struct exchange *exchange)
{
	if (!(exchange->state = evtimer_new(loop, on_timeout, exchange))) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
		return;
	}
	exchange->on_close = stop_timer;
	timer_set(exchange->state, ANSWER_TIMEOUT_MS);
	request_ask(exchange, (struct msg){ .type = MSG_HEALTH }, on_healthy);
}
