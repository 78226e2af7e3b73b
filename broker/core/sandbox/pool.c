#include "broker/core/sandbox/pool.h"

#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/queue.h"
#include "broker/core/sandbox/spare.h"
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
	uint64_t backoff_ms; /* 0 unless the last attempt failed */
	uint64_t retry_ms;
} pools[PROFILES_MAX];

static struct event *timer;
static uint64_t due_ms; /* 0 keeps the timer off, until there are pools to fill */

static struct pool *pool_of(const struct profile *profile)
{
	return &pools[profile - core.policy->profiles];
}

static void wake_by(uint64_t when_ms)
{
	uint64_t now = now_ms();

	if (when_ms >= due_ms)
		return;
	due_ms = when_ms;
	timer_set(timer, when_ms - MIN(when_ms, now));
}

static void pool_wake(void)
{
	wake_by(now_ms() + REFILL_DELAY_MS);
}

static void pool_note_success(const struct profile *profile)
{
	struct pool *pool = pool_of(profile);

	if (pool->backoff_ms) {
		log_line("the pool of profile %s is filling again", profile->name);
		host_account.counters[COUNTER_POOL_FAILING]--;
	}
	pool->backoff_ms = 0;
}

static void pool_note_failure(const struct profile *profile, const struct error *cause)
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

void pool_observe(const struct sandbox *sandbox, const struct error *cause)
{
	struct sandbox *surplus;

	if (sandbox_is_pooled(sandbox) && !cause)
		pool_note_success(sandbox->config.profile);
	else if (sandbox_is_pooled(sandbox) && sandbox->has_failed)
		pool_note_failure(sandbox->config.profile, cause);
	if (sandbox->kept_for && sandbox->state == SANDBOX_ATTESTING)
		while ((surplus = spare_over_quota(sandbox->kept_for)))
			sandbox_end(surplus, &spare_unwanted);
	pool_wake();
}

static int start_spare(const struct sandbox_config *config, struct error *err)
{
	struct sandbox *sandbox = lifecycle_begin(&spare_account, config, err);

	if (!sandbox)
		return -1;
	if (lifecycle_launch(sandbox, err) == 0)
		return 0;
	sandbox_free(sandbox);
	return -1;
}

static bool wants_another(const struct profile *profile)
{
	uint64_t ready = 0, starting = 0;
	const struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox_is_pooled(sandbox) && sandbox->config.profile == profile &&
		    sandbox->state != SANDBOX_ENDING) {
			ready += sandbox->state == SANDBOX_READY;
			starting += sandbox->state != SANDBOX_READY;
		}
	/* Until one has started, the image may be missing, and each would pull it. */
	return ready + starting < profile->pool &&
	       starting < (pool_of(profile)->backoff_ms || !ready ? 1 : STARTING_MAX);
}

static void top_up(const struct profile *profile)
{
	const struct pool *pool = pool_of(profile);
	struct sandbox_config config;
	struct error err;

	if (now_ms() < pool->retry_ms) {
		wake_by(pool->retry_ms);
	} else if (decide_spare(profile, &config, &err) < 0) {
		pool_note_failure(profile, &err);
	} else if (queue_has_room_for(&config) && spare_leaves_uids()) {
		if (start_spare(&config, &err) < 0)
			pool_note_failure(profile, &err);
		pool_wake();
	}
}

/* One for each pool at a time, so that pools share what room there is. */
static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	due_ms = UNLIMITED;
	if (core.is_draining)
		return;
	if (host_account.counters[COUNTER_ENDING] > ENDING_MAX) {
		wake_by(now_ms() + RETRY_FIRST_MS);
		return;
	}
	for (size_t i = 0; i < core.policy->profile_count; i++)
		if (core.policy->profiles[i].pool && wants_another(&core.policy->profiles[i]))
			top_up(&core.policy->profiles[i]);
}

void pool_follow_policy(void)
{
	for (struct sandbox *spare; (spare = spare_least_wanted());)
		sandbox_end(spare, &spare_unwanted);
	memset(pools, 0, core.policy->profile_count * sizeof(*pools));
	host_account.counters[COUNTER_POOL_FAILING] = 0;
	due_ms = 0;
	/* A private server would be gone before its pool was of use. */
	for (size_t i = 0; i < core.policy->profile_count; i++)
		if (core.policy->profiles[i].pool && core.server.mode != MODE_PRIVATE)
			due_ms = UNLIMITED;
	wake_by(now_ms());
}

int pool_init(struct error *err)
{
	return (timer = evtimer_new(loop, on_timer, NULL)) ? 0 : error_no_memory(err);
}
