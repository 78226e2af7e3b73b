#include "broker/tenant/account.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>

#include "broker/broker.h"
#include "broker/policy/tenant.h"

/* From here up are `nobody` and the subordinate uids, of which one user commands thousands. */
#define FIRST_BORROWED_UID 65534

struct account host_account;

static struct account *accounts[ACCOUNTS_MAX];
static size_t account_total;

struct account *account_at(size_t number)
{
	return number < account_total ? accounts[number] : NULL;
}

void account_count(struct account *account, size_t figure, int64_t amount)
{
	account->figures[figure] += (uint64_t)amount;
	if (account != &host_account)
		host_account.figures[figure] += (uint64_t)amount;
}

/* Returns whether the system knows the uid. */
static bool look_up(uint32_t uid, uint32_t gid, struct person *person)
{
	const struct passwd *entry = getpwuid(uid);

	*person = (struct person){ .uid = uid, .gid = entry ? entry->pw_gid : gid };
	if (entry && text_is_name(entry->pw_name))
		snprintf(person->name, sizeof(person->name), "%s", entry->pw_name);
	return entry;
}

/* Whom {user} stands for where there are no tenants. */
static void look_up_owner(struct person *person)
{
	const char *sudoer = geteuid() == 0 ? getenv("SUDO_UID") : NULL;

	if (!sudoer || !look_up((uint32_t)strtoul(sudoer, NULL, 10), 0, person))
		look_up(geteuid(), getegid(), person);
}

static int name_person(struct account *account, const struct identity *identity, struct error *err)
{
	const struct tenant *tenant = account->tenant;
	const struct person *person = &account->person;

	if (!look_up(identity->uid, identity->gid, &account->person) &&
	    person->uid >= FIRST_BORROWED_UID && !ids_contain(tenant->uids, person->uid))
		return error_set(err, ERR_UNAUTHENTICATED,
				 "uid %" PRIu32 " is no user of this machine; call as yourself",
				 person->uid);
	if (*person->name)
		snprintf(account->name, sizeof(account->name), "%s/%s", tenant->name, person->name);
	else
		snprintf(account->name, sizeof(account->name), "%s/uid:%" PRIu32, tenant->name,
			 person->uid);
	return 0;
}

struct account *account_open(const struct tenant *tenant, const struct identity *identity,
			     struct error *err)
{
	for (size_t i = 0; i < account_total; i++)
		if (accounts[i]->tenant == tenant &&
		    (!tenant->is_per_user || accounts[i]->person.uid == identity->uid))
			return accounts[i];

	struct account fresh = { .tenant = tenant,
				 .number = account_total,
				 .is_personal = tenant->is_per_user };

	snprintf(fresh.name, sizeof(fresh.name), "%s", tenant->name);
	if (tenant->is_per_user && name_person(&fresh, identity, err) < 0)
		return NULL;
	if (broker.policy->is_keyless)
		look_up_owner(&fresh.person);
	if (account_total == ACCOUNTS_MAX) {
		error_set(err, ERR_UNAVAILABLE,
			  "the server has met its limit of %d tenants and users; restart it",
			  ACCOUNTS_MAX);
		return NULL;
	}
	if (!(accounts[account_total] = malloc(sizeof(fresh)))) {
		error_no_memory(err);
		return NULL;
	}
	*accounts[account_total] = fresh;
	return accounts[account_total++];
}

/* A uid can pass to someone else, who must not inherit the sandboxes. */
static bool is_same_person(const struct person *known)
{
	struct person now;

	look_up(known->uid, known->gid, &now);
	return streq(now.name, known->name);
}

void accounts_follow_policy(void)
{
	for (size_t i = 0; i < account_total; i++) {
		struct account *account = accounts[i];

		account->tenant = NULL;
		for (size_t j = 0; j < broker.policy->tenant_count; j++) {
			const struct tenant *tenant = &broker.policy->tenants[j];
			const char *rest = after_prefix(account->name, tenant->name);

			if (rest && *rest == (tenant->is_per_user ? '/' : '\0') &&
			    (!account->is_personal || is_same_person(&account->person)))
				account->tenant = tenant;
		}
	}
}
