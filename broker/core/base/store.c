#include "broker/core/base/store.h"

#include "broker/core/base/core.h"
#include "common/base/log.h"
#include "common/wire/limits.h"
#include "common/wire/link.h"

/* Counted in ticks and not read off the clock, since we may have been stopped with the store. */
#define STALL_TICKS 5
#define TICK_MS SECOND_MS
#define STALLED_MESSAGES_MAX 16384
#define RETRY_AFTER_S 10

struct store_status store_status = { .room = UNLIMITED };

static struct {
	struct link *link;
	int (*on_found)(const struct msg *msg, struct error *err); /* NULL once it has started */
	uint64_t sent, answered, ticks;
	struct event *timer;
	struct error failure; /* of the first wait's messages so far */
	bool has_failure;
} store;

static TAILQ_HEAD(, store_wait) waits = TAILQ_HEAD_INITIALIZER(waits);

bool store_is_behind(void)
{
	return store.answered < store.sent && !store_status.is_stalled;
}

int store_check(struct error *err)
{
	if (!store_status.is_stalled)
		return 0;
	error_set(err, ERR_UNAVAILABLE,
		  "the audit log's disk does not answer; no new work is taken until it does");
	err->retry_after_s = RETRY_AFTER_S;
	return -1;
}

void store_cancel(struct store_wait *wait)
{
	if (wait->then && wait == TAILQ_FIRST(&waits))
		store.has_failure = false;
	if (wait->then)
		TAILQ_REMOVE(&waits, wait, entry);
	*wait = (struct store_wait){ 0 };
}

static void finish(struct store_wait *wait, struct store_outcome outcome)
{
	const struct store_wait finished = *wait;

	store_cancel(wait);
	finished.then(finished.owner, finished.first ? outcome : (struct store_outcome){ 0 });
}

static void on_tick(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	struct error stalled;

	if (!store_is_behind())
		return;
	if (++store.ticks <= STALL_TICKS) {
		timer_set(store.timer, TICK_MS);
		return;
	}
	store_status.is_stalled = true;
	store_check(&stalled);
	log_line("%s", stalled.message);
	while (!TAILQ_EMPTY(&waits))
		finish(TAILQ_FIRST(&waits), (struct store_outcome){ &stalled });
}

static void on_stored(const struct msg *msg)
{
	struct store_wait *wait = TAILQ_FIRST(&waits);
	bool has_failed = *msg->stored.failure;

	if (store_status.is_stalled)
		log_line("the audit log's disk answers again");
	store_status = (struct store_status){ msg->stored.room, msg->stored.is_log_failing };
	store.ticks = 0;
	store.answered++;
	if (has_failed && wait && wait->first && wait->first <= store.answered &&
	    !store.has_failure) {
		error_set(&store.failure, ERR_UNAVAILABLE, "%s", msg->stored.failure);
		store.failure.retry_after_s = RETRY_AFTER_S;
		store.has_failure = true;
	}
	while ((wait = TAILQ_FIRST(&waits)) && wait->last <= store.answered)
		finish(wait, (struct store_outcome){ store.has_failure ? &store.failure : NULL,
						     has_failed, msg->stored.was_named });
	if (store_is_behind() && !evtimer_pending(store.timer, NULL))
		timer_set(store.timer, TICK_MS);
}

static int on_message(void *owner UNUSED, const struct msg *msg, struct error *err)
{
	int (*on_found)(const struct msg *msg, struct error *err) = store.on_found;

	if (on_found && msg->type == MSG_STORED)
		store.on_found = NULL;
	if (on_found)
		return on_found(msg, err);
	if (msg->type != MSG_STORED || store.answered == store.sent)
		return error_set(err, ERR_INVALID, "the store sent %s out of turn",
				 msg_name(msg->type));
	on_stored(msg);
	return 0;
}

/* The monitor starts a new core and a new store. If this one had anything to say, it has. */
static void on_failure(void *owner UNUSED, const struct error *err)
{
	if (err->errnum != EPIPE)
		log_line("%s", err->message);
	_exit(store.on_found || core.is_draining ? EXIT_REFUSED : 0);
}

int store_init(int (*on_found)(const struct msg *msg, struct error *err), struct error *err)
{
	static const struct link_handler handler = { on_message, on_failure, GIB };

	store.on_found = on_found;
	if (!(store.timer = evtimer_new(loop, on_tick, NULL)) ||
	    !(store.link = link_new(CORE_FD_STORE, &handler, NULL)))
		return error_no_memory(err);
	return 0;
}

bool store_send(const struct msg *msg, struct store_wait *wait)
{
	if (!store.link ||
	    (store_status.is_stalled && store.sent - store.answered >= STALLED_MESSAGES_MAX))
		return false;
	link_send(store.link, msg);
	store.sent++;
	if (wait && !wait->first)
		wait->first = store.sent;
	if (!evtimer_pending(store.timer, NULL))
		timer_set(store.timer, TICK_MS);
	return true;
}

void store_await(struct store_wait *wait, store_listener *then, void *owner)
{
	struct error stalled;

	*wait = (struct store_wait){ .first = wait->first, .last = store.sent, then, owner };
	TAILQ_INSERT_TAIL(&waits, wait, entry);
	if (!store_is_behind())
		finish(wait, (struct store_outcome){ store_check(&stalled) < 0 ? &stalled : NULL });
}
