#include "supervisor/http/turn.h"

#include "common/wire/limits.h"
#include "supervisor/http/reply.h"

/* As many again may still be ending in the sandbox, and its owner's jobs need room too. */
#define AT_ONCE (RUNNER_CALLS_MAX * 3 / 8)

struct turn {
	TAILQ_ENTRY(turn) entry;
	struct exchange *exchange;
	exchange_action *begin;
	struct event *timeout; /* NULL once it has begun */
};

static TAILQ_HEAD(, turn) turns = TAILQ_HEAD_INITIALIZER(turns);

static void begin_next(const struct turn *like)
{
	struct turn *each, *next = NULL;
	size_t begun = 0;

	TAILQ_FOREACH(each, &turns, entry) {
		if (each->begin != like->begin ||
		    !streq(each->exchange->sandbox, like->exchange->sandbox))
			continue;
		begun += !each->timeout;
		if (!next && each->timeout && !each->exchange->status)
			next = each;
	}
	if (!next || begun >= AT_ONCE)
		return;
	event_free(next->timeout);
	next->timeout = NULL;
	next->begin(next->exchange);
}

static void on_timeout(evutil_socket_t fd UNUSED, short what UNUSED, void *exchange)
{
	reply_failure(exchange, ERR_OVER_QUOTA,
		      "the sandbox has %d such requests that have yet to end", AT_ONCE);
}

void turn_await(struct exchange *exchange, exchange_action *begin)
{
	struct turn *turn = arena_alloc(&exchange->arena, 1, sizeof(*turn));

	if (!turn || !(turn->timeout = evtimer_new(loop, on_timeout, exchange))) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
		return;
	}
	turn->exchange = exchange;
	turn->begin = begin;
	exchange->turn = turn;
	exchange->end_turn = turn_end;
	timer_set(turn->timeout, EXCHANGE_TIMEOUT_S * SECOND_MS);
	TAILQ_INSERT_TAIL(&turns, turn, entry);
	begin_next(turn);
}

void turn_end(struct exchange *exchange)
{
	struct turn *turn = exchange->turn;

	if (!turn)
		return;
	exchange->turn = NULL;
	TAILQ_REMOVE(&turns, turn, entry);
	event_release(turn->timeout);
	begin_next(turn);
}
