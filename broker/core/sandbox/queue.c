#include "broker/core/sandbox/queue.h"

#include "broker/core/accounts/quota.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/spare.h"

#define LOOK_AGAIN_MS 100

static struct event *wakeup;
static uint64_t turns;

static bool has_room(size_t counter, uint64_t need, uint64_t yielding)
{
	uint64_t limit = quota_limit(&host_account, counter);

	return !need || limit >= UNLIMITED ||
	       host_account.counters[counter] - yielding + need <= limit;
}

/* The counter that the host lacks for it even without spares, or HELD_COUNTERS if it fits. */
static size_t shortage(const struct sandbox *sandbox)
{
	size_t i = 0;

	while (i < HELD_COUNTERS && has_room(i, sandbox_need(sandbox, i), spare_account.running[i]))
		i++;
	return i;
}

bool queue_has_room_for(const struct sandbox_config *config)
{
	for (size_t i = 0; i < HELD_COUNTERS; i++)
		if (!has_room(i, config_need(config->backend, &config->limits, i), 0))
			return false;
	return !host_account.counters[COUNTER_QUEUED];
}

static bool fits(const struct sandbox *sandbox)
{
	return shortage(sandbox) == HELD_COUNTERS;
}

static bool can_skip_queue(const struct sandbox *sandbox)
{
	return host_account.counters[COUNTER_QUEUED] == 1 && fits(sandbox);
}

/* Its part of whatever it holds the most of. */
static double share_of(const struct account *account)
{
	double share = 0;

	for (size_t i = 0; i < HELD_COUNTERS; i++)
		share = MAX(share,
			    (double)account->running[i] / (double)quota_limit(&host_account, i));
	return share;
}

static bool goes_before(const struct account *a, const struct account *b)
{
	double share_a = share_of(a), share_b = share_of(b);

	return share_a < share_b || (share_a <= share_b && a->turn < b->turn);
}

/*
 * The first in line, if it fits. Room is saved up for one that does not, or small ones would pass
 * it for ever; but not for long, or asking for much would be a way to stop everyone.
 */
static struct sandbox *next_to_start(void)
{
	uint64_t now = now_ms(), timeout_ms = core.policy->max_wait_ms / 3;
	struct sandbox *sandbox, *first = NULL, *passer = NULL;

	TAILQ_FOREACH(sandbox, &sandboxes, entry) {
		if (sandbox->state != SANDBOX_QUEUED)
			continue;
		if (!first || goes_before(sandbox->account, first->account))
			first = sandbox;
		if (now >= sandbox->created_ms + timeout_ms && fits(sandbox) &&
		    (!passer || goes_before(sandbox->account, passer->account)))
			passer = sandbox;
	}
	return first && fits(first) ? first : passer;
}

/* The newest of whoever has the most waiting. Among equals, that is the newcomer. */
static struct sandbox *last_in_line(void)
{
	struct sandbox *sandbox, *last = NULL;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox->state == SANDBOX_QUEUED &&
		    (!last || sandbox->account->counters[COUNTER_QUEUED] >=
				      last->account->counters[COUNTER_QUEUED]))
			last = sandbox;
	return last;
}

static bool is_overfull(void)
{
	return host_account.counters[COUNTER_QUEUED] > quota_limit(&host_account, COUNTER_QUEUED);
}

static int refuse_as_full(const struct sandbox *sandbox, const char *detail, struct error *err)
{
	size_t lacking = shortage(sandbox);

	error_set(err, ERR_UNAVAILABLE, "the host is full");
	if (lacking < HELD_COUNTERS)
		error_append(err, " (%s: %s)", quota_keys[lacking],
			     QUANTITY(quota_units[lacking], quota_limit(&host_account, lacking)));
	err->retry_after_s = 1;
	return error_append(err, ", %s; try again later", detail);
}

int queue_check(const struct sandbox *sandbox, struct error *err)
{
	for (size_t i = 0; i < HELD_COUNTERS; i++)
		if (sandbox_need(sandbox, i) > quota_limit(&host_account, i))
			return error_set(
				err, ERR_UNAVAILABLE,
				"this sandbox needs %s, and the host's %s is %s; ask for less",
				QUANTITY(quota_units[i], sandbox_need(sandbox, i)), quota_keys[i],
				QUANTITY(quota_units[i], quota_limit(&host_account, i)));
	if (!can_skip_queue(sandbox) && is_overfull() && last_in_line() == sandbox)
		return refuse_as_full(sandbox, "and so is its queue", err);
	return 0;
}

static int launch(struct sandbox *sandbox, struct error *err)
{
	for (size_t i = 0; i < HELD_COUNTERS; i++)
		while (!has_room(i, sandbox_need(sandbox, i), 0) && spare_least_wanted())
			sandbox_end(spare_least_wanted(), &spare_unwanted);
	sandbox->account->turn = ++turns;
	return lifecycle_launch(sandbox, err);
}

int queue_join(struct sandbox *sandbox, struct error *err)
{
	if (can_skip_queue(sandbox))
		return launch(sandbox, err);
	if (is_overfull()) {
		struct sandbox *displaced = last_in_line();

		refuse_as_full(displaced, "and so is its queue, in which you had the most places",
			       err);
		sandbox_end(displaced, err);
	}

	queue_wake();
	return 0;
}

static void replace(struct sandbox *queued, struct sandbox *spare)
{
	struct error told_to_creator;

	if (sandbox_set_attributes(spare, &queued->attributes, &told_to_creator) < 0) {
		sandbox_end(queued, &told_to_creator);
		return;
	}
	queued->account->turn = ++turns;
	memcpy(spare->name, queued->name, sizeof(spare->name));
	spare->is_one_shot = true;
	waiters_add(&spare->creator, LIST_FIRST(&queued->creator));
	sandbox_end(queued, CAUSE(ERR_CONFLICT, "a sandbox that was used before took its place"));
	lifecycle_hand_over(spare, &(struct caller){ queued->maker, queued->account },
			    &queued->config, &told_to_creator);
}

static void end_overdue(void)
{
	struct sandbox *sandbox;
	struct error cause;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox->state == SANDBOX_QUEUED &&
		    now_ms() >= sandbox->created_ms + core.policy->max_wait_ms) {
			refuse_as_full(sandbox, "and stayed so for all of max_wait", &cause);
			sandbox_end(sandbox, &cause);
		}
}

static void on_wakeup(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	struct sandbox *next;
	struct error err;

	end_overdue();
	while ((next = next_to_start())) {
		struct sandbox *spare = spare_for_queued(next);

		if (spare && spare->state != SANDBOX_READY)
			break;
		if (spare)
			replace(next, spare);
		else if (launch(next, &err) < 0)
			sandbox_end(next, &err);
	}
	if (host_account.counters[COUNTER_QUEUED])
		timer_set(wakeup, LOOK_AGAIN_MS);
}

void queue_wake(void)
{
	if (host_account.counters[COUNTER_QUEUED])
		event_active(wakeup, EV_TIMEOUT, 0);
}

int queue_init(struct error *err)
{
	return (wakeup = evtimer_new(loop, on_wakeup, NULL)) ? 0 : error_no_memory(err);
}
