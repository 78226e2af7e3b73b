#include "broker/core/sandbox/spare.h"

#include "broker/core/accounts/quota.h"
#include "broker/core/sandbox/relay.h"

const struct error spare_unwanted = { .message = "the spare sandbox was not needed" };

static bool is_live_spare(const struct sandbox *sandbox)
{
	return sandbox_is_spare(sandbox) && sandbox->state != SANDBOX_ENDING;
}

/* A profile's address stands for its policy too. The rest of a config is only the core's timers. */
static bool satisfies(const struct sandbox *spare, const struct sandbox_config *config)
{
	const struct sandbox_config *own = &spare->config;

	return own->profile == config->profile && !config->is_clients_runtime &&
	       !config->keeps_workspace && streq(own->image, config->image) &&
	       memcmp(&own->limits, &config->limits, sizeof(own->limits)) == 0 &&
	       !(spare->unenforced & ~config->waived);
}

bool spare_is_worth_awaiting(const struct sandbox *sandbox, uint64_t now)
{
	return sandbox->kept_for && sandbox->state == SANDBOX_ATTESTING &&
	       now < sandbox->used_ms + SPARE_AWAIT_MS;
}

/*
 * Among those kept for the account, or with NULL a pool's: a ready one, or else one that soon will
 * be, and that nobody awaits if there is such. The last used comes first, so that those which a
 * burst left over reach their idle limit.
 */
static struct sandbox *find(const struct account *kept_for, const struct sandbox_config *config)
{
	struct sandbox *sandbox, *resetting = NULL;

	if (!spare_account.counters[COUNTER_SANDBOXES])
		return NULL;
	TAILQ_FOREACH_REVERSE(sandbox, &sandboxes, sandboxes, entry)
	{
		if (!sandbox_is_spare(sandbox) || sandbox->kept_for != kept_for ||
		    !satisfies(sandbox, config))
			continue;
		if (sandbox->state == SANDBOX_READY)
			return sandbox;
		if (spare_is_worth_awaiting(sandbox, now_ms()) &&
		    (!resetting || LIST_EMPTY(&sandbox->sharers)))
			resetting = sandbox;
	}
	return resetting;
}

struct sandbox *spare_find(const struct account *account, const struct sandbox_config *config,
			   bool is_one_shot)
{
	struct sandbox *kept = is_one_shot ? find(account, config) : NULL;

	return kept && kept->state == SANDBOX_READY ? kept : find(NULL, config);
}

struct sandbox *spare_await(const struct account *account, const struct sandbox_request *request)
{
	struct sandbox *kept;
	struct sandbox_config config;
	struct error reported_later;

	if (!request->may_wait || !request->one_shot || *request->snapshot ||
	    !spare_account.counters[COUNTER_SANDBOXES] ||
	    decide_sandbox(core.policy, account->tenant, request, &config, &reported_later) < 0 ||
	    quota_check_job(account, &reported_later) < 0 || !(kept = find(account, &config)))
		return NULL;
	return kept->state != SANDBOX_READY && LIST_EMPTY(&kept->sharers) ? kept : NULL;
}

struct sandbox *spare_for_queued(const struct sandbox *queued)
{
	if (!spare_is_wanted_after(queued) || LIST_EMPTY(&queued->creator))
		return NULL;
	return find(queued->account, &queued->config);
}

/* Ending a spare would not free its uid in time, so half of them are never a spare's to take. */
bool spare_leaves_uids(void)
{
	const struct uid_range *range = &core.policy->uid_range;

	return 2 * (spare_account.counters[COUNTER_SANDBOXES] + 1) <= range->last - range->first;
}

bool spare_is_wanted_after(const struct sandbox *sandbox)
{
	return sandbox->is_one_shot && sandbox->config.profile->reuse && !*sandbox->snapshot_id &&
	       core.server.mode != MODE_PRIVATE;
}

bool spare_may_keep(const struct sandbox *sandbox, enum job_status status)
{
	return spare_is_wanted_after(sandbox) && (status == JOB_EXITED || status == JOB_SIGNALED) &&
	       sandbox->resets + 1 < sandbox->config.profile->max_uses &&
	       sandbox->policy == core.policy && !sandbox->is_outdated && !core.is_draining &&
	       spare_leaves_uids() && !relay_is_busy(sandbox) && !sandbox->network;
}

/* Each differing image or limit would otherwise leave one more behind. */
struct sandbox *spare_over_quota(const struct account *account)
{
	uint64_t left = quota_limit(account, COUNTER_SANDBOXES);
	struct sandbox *sandbox;

	TAILQ_FOREACH_REVERSE(sandbox, &sandboxes, sandboxes, entry)
	{
		if (is_live_spare(sandbox) && sandbox->kept_for == account && !left--)
			break;
	}
	return sandbox;
}

void spare_keep(struct sandbox *sandbox)
{
	account_hold(&sandbox->kept_for, sandbox->account);
	sandbox_set_account(sandbox, &spare_account);
	/* So that no token or late request for the last job can reach the next. */
	random_id(sandbox->id);
	sandbox_set_attributes(sandbox, &(struct attributes){ 0 }, &(struct error){ 0 });
	sandbox->config.lifetime_ms = UNLIMITED;
	sandbox->was_ready = sandbox->is_one_shot = false;
	sandbox->call_count = sandbox->starter_count = 0;
	sandbox->resets++;
}

struct sandbox *spare_least_wanted(void)
{
	struct sandbox *sandbox, *victim = NULL;

	/* A pool's can serve anyone, and would only be made again. */
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (is_live_spare(sandbox) && (!victim || !victim->kept_for))
			victim = sandbox;

	return victim;
}
