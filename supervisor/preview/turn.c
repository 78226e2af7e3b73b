#include "supervisor/preview/turn.h"

#include "common/wire/limits.h"
#include "supervisor/http/reply.h"

/* As many again may still be ending in the sandbox, and its owner's jobs need room too. */
#define AT_ONCE (RUNNER_CALLS_MAX * 3 / 8)

static TAILQ_HEAD(, turn) turns = TAILQ_HEAD_INITIALIZER(turns);

static void begin_next(const char *sandbox)
{
	struct turn *each, *next = NULL;
	size_t begun = 0;

	TAILQ_FOREACH(each, &turns, entry)
		if (streq(each->exchange->sandbox, sandbox) && !each->begin)
			begun++;
		else if (streq(each->exchange->sandbox, sandbox) && !each->exchange->status)
			next = next ?: each;
	if (!next || begun >= AT_ONCE)
		return;

	exchange_action *begin = next->begin;

	next->begin = NULL;
	event_del(next->timeout);
	begin(next->exchange);
}

static void on_timeout(evutil_socket_t fd UNUSED, short what UNUSED, void *exchange)
{
	reply_failure(exchange, ERR_OVER_QUOTA, "the app has %d requests that it has yet to answer",
		      AT_ONCE);
}

void turn_await(struct turn *turn, struct exchange *exchange, exchange_action *begin)
{
	if (!(turn->timeout = evtimer_new(loop, on_timeout, exchange))) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
		return;
	}
	turn->exchange = exchange;
	turn->begin = begin;
	timer_set(turn->timeout, EXCHANGE_TIMEOUT_S * SECOND_MS);
	TAILQ_INSERT_TAIL(&turns, turn, entry);
	begin_next(exchange->sandbox);
}

void turn_end(struct turn *turn)
{
	const struct exchange *exchange = turn->exchange;

	if (!exchange)
		return;
	TAILQ_REMOVE(&turns, turn, entry);
	event_free(turn->timeout);
	*turn = (struct turn){ 0 };
	begin_next(exchange->sandbox);
}
