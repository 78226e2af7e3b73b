#include "broker/sandbox/pool.h"

#include "broker/sandbox/queue.h"
#include "broker/sandbox/spare.h"
#include "common/base/log.h"

/* Long enough for a short job to be over before its sandbox's successor competes with it. */
#define REFILL_DELAY_MS 10

/* More would not fill a pool sooner, and would hold up the engine for cold starts. */
#define STARTING_MAX 4

/* A slow engine must not let containers be made faster than they are removed. */
#define ENDING_MAX 64

#define RETRY_FIRST_MS SECOND_MS
#define RETRY_MAX_MS MINUTE_MS

static struct pool {
	uint64_t size, starting;
	uint64_t backoff_ms; /* 0 unless the last attempt failed */
	uint64_t retry_ms;
} pools[PROFILES_MAX];

static struct event *timer;
static uint64_t due_ms = UNLIMITED;
static bool has_pools;

static struct pool *pool_of(const struct profile *profile)
{
	return &pools[profile - broker.policy->profiles];
}

static void wake_by(uint64_t when_ms)
{
	uint64_t now = now_ms();

	if (!has_pools || when_ms >= due_ms)
		return;
	due_ms = when_ms;
	timer_set(timer, when_ms - MIN(when_ms, now));
}

void pool_wake(void)
{
	wake_by(now_ms() + REFILL_DELAY_MS);
}

void pool_note_success(const struct profile *profile)
{
	struct pool *pool = pool_of(profile);

	if (pool->backoff_ms) {
		log_line("the pool of profile %s is filling again", profile->name);
		host_account.counters[COUNTER_POOL_FAILING]--;
	}
	pool->backoff_ms = 0;
	pool_wake();
}

void pool_note_failure(const struct profile *profile, const struct error *cause)
{
	struct pool *pool = pool_of(profile);

	if (!pool->backoff_ms) {
		log_line("warning: the pool of profile %s is not filling: %s", profile->name,
			 cause->message);
		host_account.counters[COUNTER_POOL_FAILING]++;
	} else if (now_ms() < pool->retry_ms) {
		/* An engine's death takes them all at once, and is one failure. */
		return;
	}
	pool->backoff_ms = MIN(MAX(2 * pool->backoff_ms, RETRY_FIRST_MS), RETRY_MAX_MS);
	pool->retry_ms = now_ms() + pool->backoff_ms;
	wake_by(pool->retry_ms);
}

static void take_stock(void)
{
	const struct sandbox *sandbox;

	for (size_t i = 0; i < broker.policy->profile_count; i++)
		pools[i].size = pools[i].starting = 0;
	TAILQ_FOREACH(sandbox, &sandboxes, entry) {
		if (!sandbox_is_pooled(sandbox) || sandbox->state == SANDBOX_ENDING)
			continue;
		pool_of(sandbox->plan.config.profile)->size++;
		pool_of(sandbox->plan.config.profile)->starting += sandbox->state != SANDBOX_READY;
	}
}

/* Returns whether it started one. */
static bool top_up(const struct profile *profile)
{
	struct pool *pool = pool_of(profile);
	struct sandbox_config config;
	struct error err;

	/* Until one has started, the image may be missing, and each would pull it. */
	if (pool->size >= profile->pool ||
	    pool->starting >= (pool->backoff_ms || pool->size == pool->starting ? 1 : STARTING_MAX))
		return false;
	if (now_ms() < pool->retry_ms) {
		wake_by(pool->retry_ms);
		return false;
	}
	if (decide_spare(profile, &config, &err) == 0) {
		if (!queue_has_room_for(&config) || !spare_leaves_uids())
			return false;
		if (sandbox_create_spare(&config, &err) == 0)
			return true;
	}
	pool_note_failure(profile, &err);
	return false;
}

/* One for each pool at a time, so that pools share what room there is. */
static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	due_ms = UNLIMITED;
	if (broker.is_draining)
		return;
	if (host_account.counters[COUNTER_ENDING] > ENDING_MAX) {
		wake_by(now_ms() + RETRY_FIRST_MS);
		return;
	}
	take_stock();
	for (size_t i = 0; i < broker.policy->profile_count; i++)
		if (top_up(&broker.policy->profiles[i]))
			pool_wake();
}

void pool_follow_policy(void)
{
	spare_evict_all();
	memset(pools, 0, broker.policy->profile_count * sizeof(*pools));
	host_account.counters[COUNTER_POOL_FAILING] = 0;
	has_pools = false;
	/* A private broker would be gone before its pool was of use. */
	for (size_t i = 0; i < broker.policy->profile_count; i++)
		has_pools |= broker.policy->profiles[i].pool && !broker.is_private;
	wake_by(now_ms());
}

int pool_init(struct error *err)
{
	return (timer = evtimer_new(broker.loop, on_timer, NULL)) ? 0 : error_no_memory(err);
}

void pool_done(void)
{
	event_release(timer);
}
