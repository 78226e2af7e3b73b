#include "broker/core/accounts/quota.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/core/base/store.h"

#define AUDIT_PERIOD_MS (24 * HOUR_MS)

/* Removals may lag this far behind a tenant's quota before they count against it. */
#define ENDING_MAX 32

/* A request counts until all of it has leaked away. */
#define ALMOST_ONE 0.999999

uint64_t quota_limit(const struct account *account, size_t counter)
{
	if (counter >= LIMITED_COUNTERS)
		return UNLIMITED;
	if (!account->tenant)
		return account == &host_account ? core.policy->host_limits[counter] : UNLIMITED;

	uint64_t limit = account->tenant->limits[counter];

	/* Whatever the policy says, nobody gets enough of the disk to fill it. */
	if (counter == COUNTER_AUDIT_BYTES)
		return core.server.keeps_state
			       ? MIN(limit, MAX(store_status.room / 4, AUDIT_BYTES_MIN))
			       : UNLIMITED;
	return limit;
}

static double leak(struct bucket *bucket, uint64_t limit, uint64_t period_ms)
{
	uint64_t now = now_ms();
	double leaked = (double)(now - bucket->leaked_ms) * (double)limit / (double)period_ms;

	bucket->leaked_ms = now;
	return bucket->level = MAX(bucket->level - leaked, 0);
}

/* Each share shrinks with the whole, so that many sandboxes come back no faster than one. */
static double leak_audit(struct account *account)
{
	double before = account->audit_bytes.level;
	double after = leak(&account->audit_bytes, quota_limit(account, COUNTER_AUDIT_BYTES),
			    AUDIT_PERIOD_MS);

	for (size_t i = 0; after < before && i < COUNT(account->audit_shares); i++) {
		double *level = &account->audit_shares[i].level;

		*level = MIN(*level, before) * after / before;
	}
	return after;
}

/*
 * A share goes by the sandbox's id, so it outlasts a stop, as a token does. One that is not in the
 * table stands in for the smallest, level and all, so that no share is ever taken for too little.
 */
static struct audit_share *find_share(struct account *account, const char *sandbox)
{
	struct audit_share *shares = account->audit_shares, *smallest = shares;

	for (size_t i = 0; i < COUNT(account->audit_shares); i++) {
		if (streq(shares[i].sandbox, sandbox))
			return &shares[i];
		if (shares[i].level < smallest->level)
			smallest = &shares[i];
	}
	return smallest;
}

uint64_t quota_use(struct account *account, size_t counter)
{
	uint64_t limit = quota_limit(account, counter);

	if (counter == COUNTER_RATE && account->tenant)
		return (uint64_t)(leak(&account->requests, limit, account->tenant->rate_period_ms) +
				  ALMOST_ONE);
	if (counter == COUNTER_AUDIT_BYTES)
		return (uint64_t)leak_audit(account);
	return MIN(account->counters[counter], UNLIMITED);
}

static int retry_after(double excess, uint64_t limit, uint64_t period_ms, struct error *err)
{
	double seconds = excess / (double)limit * (double)period_ms / SECOND_MS;

	err->retry_after_s = (uint64_t)MIN(seconds + 1, RETRY_AFTER_MAX_S);
	return error_append(err, "; try again in %" PRIu64 "s", err->retry_after_s);
}

int quota_take_request(struct account *account, struct error *err)
{
	uint64_t limit = quota_limit(account, COUNTER_RATE);
	uint64_t period_ms = account->tenant->rate_period_ms;
	double excess = leak(&account->requests, limit, period_ms) + 1 - (double)limit;

	if (excess <= 0) {
		account->requests.level++;
		return 0;
	}
	error_set(err, ERR_OVER_QUOTA, "max_rate: you may make %" PRIu64 " requests in %s", limit,
		  QUANTITY(UNIT_MS, period_ms));
	return retry_after(excess, limit, period_ms, err);
}

int quota_check_audit(struct account *account, struct error *err)
{
	return quota_check_audit_share(account, "", 0, err);
}

int quota_check_audit_share(struct account *account, const char *sandbox, size_t bytes,
			    struct error *err)
{
	/* Someone unknown has no allowance, so only what needs no room. */
	if (!account->tenant)
		return bytes ? error_set(err, ERR_OVER_QUOTA, "max_audit: you have none") : 0;

	uint64_t limit = quota_limit(account, COUNTER_AUDIT_BYTES);
	double use = leak_audit(account) + (double)bytes;
	/* A sandbox may hold at most as much as is still free. */
	double share = *sandbox ? find_share(account, sandbox)->level + (double)bytes : 0;
	bool never_fits = (*sandbox ? 2 * bytes : bytes) >= limit;

	if (use + share < (double)limit)
		return 0;
	error_set(err, ERR_OVER_QUOTA, "max_audit: %s of the audit log",
		  never_fits            ? "the command is longer than your day's share"
		  : use < (double)limit ? "this sandbox has written its share"
					: "you have written your day's share");
	if (limit < account->tenant->limits[COUNTER_AUDIT_BYTES])
		error_append(err, ", whose disk is short of room");
	if (never_fits)
		return error_append(err, "; send it as input or in a file");
	return retry_after(use + share - (double)limit, limit, AUDIT_PERIOD_MS, err);
}

void quota_charge_audit(struct account *account, const char *sandbox, size_t bytes)
{
	account->audit_bytes.level = leak_audit(account) + (double)bytes;
	if (!*sandbox)
		return;

	struct audit_share *share = find_share(account, sandbox);

	snprintf(share->sandbox, sizeof(share->sandbox), "%s", sandbox);
	share->level += (double)bytes;
}

int quota_check_job(const struct account *account, struct error *err)
{
	uint64_t held = account->counters[COUNTER_JOBS];

	if (held >= quota_limit(account, COUNTER_JOBS))
		return error_set(
			err, ERR_OVER_QUOTA,
			"max_jobs: you have all %" PRIu64 "; let a job or a transfer finish", held);
	/* A tenant may hold at most as many as are still free. */
	if (held + host_account.counters[COUNTER_JOBS] >= HOST_JOBS_MAX)
		return error_set(
			err, held ? ERR_OVER_QUOTA : ERR_UNAVAILABLE,
			"the server is near its limit of %d jobs, of which you have %" PRIu64,
			HOST_JOBS_MAX, held);
	return 0;
}

int quota_check_sandbox(const struct account *account, const struct sandbox_config *config,
			struct error *err)
{
	for (size_t i = 0; i < HELD_COUNTERS; i++) {
		uint64_t limit = quota_limit(account, i), held = account->counters[i];
		uint64_t need = config_need(config->backend, &config->limits, i);
		enum unit unit = quota_units[i];

		if (limit >= UNLIMITED || !need || held + need <= limit)
			continue;
		if (i == COUNTER_SANDBOXES)
			return error_set(err, ERR_OVER_QUOTA,
					 "max_sandboxes: you have all %" PRIu64
					 "; remove one, or wait",
					 limit);
		return error_set(
			err, ERR_OVER_QUOTA,
			"%s: you hold %s of your %s, and this sandbox needs %s; ask for less%s",
			quota_keys[i], QUANTITY(unit, held), QUANTITY(unit, limit),
			QUANTITY(unit, need), need > limit ? "" : ", remove one, or wait");
	}
	if (account->counters[COUNTER_SANDBOXES] + account->counters[COUNTER_ENDING] >=
	    quota_limit(account, COUNTER_SANDBOXES) + ENDING_MAX)
		return error_set(err, ERR_OVER_QUOTA,
				 "max_sandboxes: %" PRIu64
				 " of yours are still being removed; wait",
				 account->counters[COUNTER_ENDING]);
	return 0;
}
