#include "broker/core/accounts/account.h"

#include <inttypes.h>
#include <stdio.h>

/* By then every allowance has come back whole. */
#define UNUSED_MAX_MS (48 * HOUR_MS)

struct account host_account;
struct accounts accounts;

static size_t account_total;

void account_count(struct account *account, size_t counter, int64_t amount)
{
	account->counters[counter] += (uint64_t)amount;
	if (account != &host_account)
		host_account.counters[counter] += (uint64_t)amount;
}

void account_note_duration(enum counter histogram, uint64_t duration_ms)
{
	static const uint64_t bounds_ms[] = { HISTOGRAM_BOUNDS_MS };
	size_t bucket = 0;

	while (bucket < COUNT(bounds_ms) && duration_ms > bounds_ms[bucket])
		bucket++;
	host_account.counters[histogram + bucket]++;
	host_account.counters[histogram + HISTOGRAM_SUM] += duration_ms;
}

void account_hold(struct account **holder, struct account *account)
{
	if (*holder)
		(*holder)->holders--;
	if ((*holder = account))
		account->holders++;
}

const struct person *account_person(const struct account *account)
{
	return account->person.name ? &account->person : &core.policy->owner;
}

static const struct tenant *tenant_with(uint64_t id)
{
	for (size_t i = 0; i < core.policy->tenant_count; i++)
		if (core.policy->tenants[i].id == id)
			return &core.policy->tenants[i];
	return NULL;
}

static void free_account(struct account *account)
{
	LIST_REMOVE(account, entry);
	account_total--;
	arena_done(&account->person_texts);
	free(account->tombstones);
	free(account);
}

void accounts_collect(void)
{
	for (struct account *account = LIST_FIRST(&accounts), *next; account; account = next) {
		next = LIST_NEXT(account, entry);
		if (!account->holders &&
		    (!account->tenant || now_ms() >= account->used_ms + UNUSED_MAX_MS))
			free_account(account);
	}
}

static int make_room(struct error *err)
{
	struct account *account, *oldest = NULL;

	if (account_total < ACCOUNTS_MAX)
		return 0;
	LIST_FOREACH(account, &accounts, entry)
		if (!account->holders && (!oldest || account->used_ms < oldest->used_ms))
			oldest = account;
	if (!oldest)
		return error_set(err, ERR_UNAVAILABLE,
				 "the server has its limit of %d tenants and users at work",
				 ACCOUNTS_MAX);
	free_account(oldest);
	return 0;
}

/*
 * A uid can pass to someone else, who must not inherit anything, so the name counts too. The
 * supervisor shares itself out by the low bits, which differ between neighbouring uids.
 */
static uint64_t id_of(uint64_t tenant_id, const struct person *person)
{
	char text[4 * NAME_MAX_LENGTH];
	uint64_t hash[2];

	if (!person)
		return tenant_id;
	snprintf(text, sizeof(text), "%" PRIu64 " %" PRIu64 " %s", tenant_id, person->uid,
		 person->name_hash);
	crypto_generichash((uint8_t *)hash, sizeof(hash), (const uint8_t *)text, strlen(text),
			   core.server.token_secret.bytes, core.server.token_secret.size);
	return *hash % UNLIMITED / ACCOUNTS_MAX * ACCOUNTS_MAX +
	       (tenant_id * TENANTS_MAX + person->uid) % ACCOUNTS_MAX;
}

struct account *account_find(const struct tenant *tenant, uint64_t uid)
{
	struct account *account;

	LIST_FOREACH(account, &accounts, entry)
		if (account->tenant == tenant &&
		    (!tenant->is_per_user || account->person.uid == uid))
			break;
	return account;
}

static int set_person(struct account *account, const struct person *person, struct error *err)
{
	AUTO_ARENA struct arena texts = { 0 };
	const struct arena earlier = account->person_texts;
	struct msg copy;

	if (msg_copy(&(struct msg){ MSG_PERSON, .person = *person }, &texts, &copy, err) < 0)
		return -1;
	account->person = copy.person;
	account->person_texts = texts;
	texts = earlier;
	return 0;
}

struct account *account_open(uint64_t tenant_id, const char *name, const struct person *person,
			     struct error *err)
{
	uint64_t id = id_of(tenant_id, person);
	struct account *account;

	LIST_FOREACH(account, &accounts, entry)
		if (account->id == id)
			break;
	if (!account) {
		if (make_room(err) < 0)
			return NULL;
		if (!(account = calloc(1, sizeof(*account)))) {
			error_no_memory(err);
			return NULL;
		}
		account->id = id;
		account->tenant_id = tenant_id;
		snprintf(account->name, sizeof(account->name), "%s", name);
		LIST_INSERT_HEAD(&accounts, account, entry);
		account_total++;
	}
	if (person && set_person(account, person, err) < 0)
		return NULL;
	account->tenant = tenant_with(tenant_id);
	account->used_ms = now_ms();
	return account;
}

void accounts_follow_policy(void)
{
	struct account *account;

	LIST_FOREACH(account, &accounts, entry) {
		const struct tenant *tenant =
			account->tenant ? tenant_with(account->tenant_id) : NULL;

		if (!(account->tenant = tenant))
			continue;
		/* Use from under a higher limit would take many periods to leak away now. */
		account->requests.level =
			MIN(account->requests.level, (double)tenant->limits[COUNTER_RATE]);
		account->audit_bytes.level = MIN(account->audit_bytes.level,
						 (double)tenant->limits[COUNTER_AUDIT_BYTES]);
	}
}
