/* What a tenant holds and has done. Each user of a per_user tenant has an account of their own. */
#pragma once

#include "broker/broker.h"
#include "broker/policy/decide.h"

/* Fills with use, and leaks its whole limit in one period. */
struct bucket {
	double level;
	uint64_t leaked_ms;
};

/* Never freed, so that a reload resets no quota and leaves no pointer dangling. */
struct account {
	char name[TENANT_NAME_MAX + 1]; /* TENANT, or TENANT/USER */
	const struct tenant *tenant;    /* in the present policy; NULL for good once withdrawn */
	uint64_t number;
	struct person {
		uint32_t uid, gid;
		char name[NAME_MAX_LENGTH + 1]; /* empty if there is none that fits in a path */
		uint8_t name_hash[16];          /* of whatever name there is */
	} person;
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

	struct departures *departures;
};

/* The sums over every account, and what strangers have done. Its name is empty. */
extern struct account host_account;

/* Finds or makes the account of someone whom the policy takes for this tenant. */
struct account *account_open(const struct tenant *tenant, const struct identity *identity,
			     struct error *err);

/* NULL past the last. */
struct account *account_at(size_t number);

/* Adds to the account's counter and to the host's. */
void account_count(struct account *account, size_t counter, int64_t amount);

/* After a reload. */
void accounts_follow_policy(void);
