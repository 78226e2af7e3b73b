#include "broker/tenant/account.h"

#include <inttypes.h>
#include <pwd.h>
#include <sodium.h>
#include <stdio.h>

#include "broker/broker.h"
#include "broker/policy/tenant.h"
#include "common/base/peer.h"

/* From here up are `nobody` and the subordinate uids, of which one user commands thousands. */
#define FIRST_BORROWED_UID 65534

#define LOOK_UP_INTERVAL_MS SECOND_MS

struct account host_account;

static struct account *accounts[ACCOUNTS_MAX];
static size_t account_total;

struct account *account_at(size_t number)
{
	return number < account_total ? accounts[number] : NULL;
}

void account_count(struct account *account, size_t counter, int64_t amount)
{
	account->counters[counter] += (uint64_t)amount;
	if (account != &host_account)
		host_account.counters[counter] += (uint64_t)amount;
}

/* 1 if the system knows the uid, 0 if it does not, and -1 if it could not say. */
static int look_up(uint32_t uid, uint32_t gid, struct person *person)
{
	struct passwd entry, *found;
	char texts[16 * KIB];

	*person = (struct person){ .uid = uid, .gid = gid };
	if ((errno = getpwuid_r(uid, &entry, texts, sizeof(texts), &found)) != 0 || !found)
		return errno && errno != ENOENT ? -1 : 0;
	person->gid = entry.pw_gid;
	crypto_generichash(person->name_hash, sizeof(person->name_hash),
			   (const uint8_t *)entry.pw_name, strlen(entry.pw_name), NULL, 0);
	if (text_is_name(entry.pw_name))
		snprintf(person->name, sizeof(person->name), "%s", entry.pw_name);
	return 1;
}

/* Whom {user} stands for where there are no tenants. */
static void look_up_owner(struct person *person)
{
	if (peer_starter() == geteuid() || look_up(peer_starter(), 0, person) <= 0)
		look_up(geteuid(), getegid(), person);
}

static int name_person(struct account *account, const struct identity *identity, struct error *err)
{
	const struct tenant *tenant = account->tenant;
	const struct person *person = &account->person;
	int found = look_up(identity->uid, identity->gid, &account->person);

	if (found < 0)
		return error_sys(err, "look up uid %" PRIu32, person->uid);
	if (!found && person->uid >= FIRST_BORROWED_UID && !ids_contain(tenant->uids, person->uid))
		return error_set(err, ERR_UNAUTHENTICATED,
				 "uid %" PRIu32 " is no user of this machine; call as yourself",
				 person->uid);
	if (*person->name)
		snprintf(account->name, sizeof(account->name), "%s/%s", tenant->name, person->name);
	else
		snprintf(account->name, sizeof(account->name), "%s/uid:%" PRIu32, tenant->name,
			 person->uid);
	account->looked_up_ms = now_ms();
	return 0;
}

/*
 * A uid can pass to someone else, who must not inherit the sandboxes or the name. One that is
 * merely missing is taken to be the same, since a directory's outage looks like that.
 */
static bool is_same_person(struct account *account)
{
	struct person *known = &account->person, now;

	if (now_ms() < account->looked_up_ms + LOOK_UP_INTERVAL_MS)
		return true;
	account->looked_up_ms = now_ms();
	if (look_up(known->uid, known->gid, &now) <= 0)
		return true;
	if (memcmp(now.name_hash, known->name_hash, sizeof(now.name_hash)) != 0)
		return false;
	known->gid = now.gid;
	return true;
}

/* Nobody can call as it again. What it holds ends on `idle`, or at the next reload. */
static void retire(struct account *account)
{
	account->tenant = NULL;
}

static struct account *add(const struct account *fresh, struct error *err)
{
	if (account_total == ACCOUNTS_MAX) {
		error_set(err, ERR_UNAVAILABLE,
			  "the server has met its limit of %d tenants and users; restart it",
			  ACCOUNTS_MAX);
		return NULL;
	}
	if (!(accounts[account_total] = malloc(sizeof(*fresh)))) {
		error_no_memory(err);
		return NULL;
	}
	/* A name can pass to another uid, too. */
	for (size_t i = 0; i < account_total; i++)
		if (streq(accounts[i]->name, fresh->name))
			retire(accounts[i]);
	*accounts[account_total] = *fresh;
	return accounts[account_total++];
}

struct account *account_open(const struct tenant *tenant, const struct identity *identity,
			     struct error *err)
{
	for (size_t i = 0; i < account_total; i++) {
		struct account *account = accounts[i];

		if (account->tenant != tenant ||
		    (tenant->is_per_user && account->person.uid != identity->uid))
			continue;
		if (!tenant->is_per_user || is_same_person(account))
			return account;
		retire(account);
	}

	struct account fresh = { .tenant = tenant, .number = account_total };

	snprintf(fresh.name, sizeof(fresh.name), "%s", tenant->name);
	if (tenant->is_per_user && name_person(&fresh, identity, err) < 0)
		return NULL;
	if (broker.policy->is_keyless)
		look_up_owner(&fresh.person);
	return add(&fresh, err);
}

static void follow(struct account *account, const struct tenant *tenant)
{
	account->tenant = tenant;
	/* Use from under a higher limit would take many periods to leak away under a lower. */
	account->requests.level =
		MIN(account->requests.level, (double)tenant->limits[COUNTER_RATE]);
	account->audit_bytes.level =
		MIN(account->audit_bytes.level, (double)tenant->limits[COUNTER_AUDIT_BYTES]);
}

void accounts_follow_policy(void)
{
	for (size_t i = 0; i < account_total; i++) {
		struct account *account = accounts[i];
		const struct tenant *earlier = account->tenant;

		account->tenant = NULL;
		for (size_t j = 0; earlier && j < broker.policy->tenant_count; j++) {
			const struct tenant *tenant = &broker.policy->tenants[j];
			const char *rest = after_prefix(account->name, tenant->name);

			/*
			 * A name's next holders get another account, and none of what this one
			 * held.
			 */
			if (rest && *rest == (tenant->is_per_user ? '/' : '\0') &&
			    (tenant->is_per_user || broker.policy->is_keyless ||
			     tenant_continues(earlier, tenant)))
				follow(account, tenant);
		}
	}
}
