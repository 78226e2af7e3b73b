/* What a tenant holds and has done. Each user of a per_user tenant has an account of their own. */
#pragma once

#include "broker/core/base/core.h"
#include "broker/policy/decide.h"

/* Fills with use, and leaks its whole limit in one period. */
struct bucket {
	double level;
	uint64_t leaked_ms;
};

/* It outlasts reloads, so that none resets a quota. */
struct account {
	char name[TENANT_NAME_MAX + 1]; /* TENANT, or TENANT/USER */
	const struct tenant *tenant;    /* in the present policy; NULL for good once withdrawn */
	uint64_t tenant_id;
	uint64_t id; /* for the supervisor; the same in every core */
	LIST_ENTRY(account) entry;
	size_t holders; /* of pointers to it that outlast a turn of the loop */
	uint64_t used_ms;

	/* Of a per_user tenant's. */
	struct person person;
	struct arena person_texts;
	uint64_t looked_up_ms;

	uint64_t counters[COUNTER_COUNT];
	uint64_t running[HELD_COUNTERS]; /* what it holds, less what is queued */

	uint64_t turn; /* when it last had a sandbox started */
	struct bucket requests, audit_bytes;
	/* The largest parts of audit_bytes that sandboxes and their tokens have caused. */
	struct audit_share {
		char sandbox[ID_LENGTH + 1];
		double level;
	} audit_shares[32];

	/* Refusals in the audit log's present minute. */
	bool was_listed[ERR_COUNT];
	uint64_t unlisted[ERR_COUNT];

	struct tombstones *tombstones;
	size_t dials;
};

/* The sums over every account, and what unauthenticated callers have done. Its name is empty. */
extern struct account host_account;

extern LIST_HEAD(accounts, account) accounts;

/* `uid` counts only for a per_user tenant. NULL if it has none. */
struct account *account_find(const struct tenant *tenant, uint64_t uid);

/*
 * Finds or makes one. `person` is NULL unless the tenant is per_user. With an id that the policy no
 * longer has, it is one that has been withdrawn.
 */
struct account *account_open(uint64_t tenant_id, const char *name, const struct person *person,
			     struct error *err);

/* Whom {user} stands for. */
const struct person *account_person(const struct account *account);

/* Points `holder` at the account, which may be NULL, and lets go of the one that it had. */
void account_hold(struct account **holder, struct account *account);

/* Frees those that nothing holds, if they are withdrawn or have long been unused. */
void accounts_collect(void);

/* Adds to the account's counter and to the host's. */
void account_count(struct account *account, size_t counter, int64_t amount);

/* Adds to one of the host's histograms. */
void account_note_duration(enum counter histogram, uint64_t duration_ms);

/* After a reload. */
void accounts_follow_policy(void);
