#include "broker/core/accounts/users.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/core/base/monitor.h"

/* From here up are `nobody` and the subordinate uids, of which one user commands thousands. */
#define FIRST_BORROWED_UID 65534

#define LOOK_UP_INTERVAL_MS SECOND_MS

/* After this, someone who is known goes on as they were. */
#define KNOWN_WAIT_MS SECOND_MS

struct lookup {
	LIST_ENTRY(lookup) entry;
	char tenant[NAME_MAX_LENGTH + 1];
	uint64_t uid;
	struct waiters waiters;
	struct event *timer;
	bool is_late;
};

static LIST_HEAD(, lookup) lookups;

/* A uid or a name has passed to someone else. What its account holds ends on `idle`. */
static void withdraw_earlier_holders(const struct account *present)
{
	struct account *account;

	LIST_FOREACH(account, &accounts, entry)
		if (account != present && account->tenant == present->tenant &&
		    (account->person.uid == present->person.uid ||
		     streq(account->name, present->name)))
			account->tenant = NULL;
}

static int note_person(const struct tenant *tenant, const struct msg *answer, uint64_t uid,
		       struct error *err)
{
	const struct person *person = &answer->person;
	struct account *account = account_find(tenant, uid);
	char name[TENANT_NAME_MAX + 1];

	/* One who is merely missing is taken to be the same, since an outage looks like that. */
	if (account && (answer->type == MSG_ERROR || !person->is_known)) {
		account->looked_up_ms = now_ms();
		return 0;
	}
	if (answer->type == MSG_ERROR) {
		*err = error_of_msg(answer);
		return -1;
	}
	if (!person->is_known && uid >= FIRST_BORROWED_UID &&
	    !ids_contain(tenant->uids, (uint32_t)uid))
		return error_set(err, ERR_UNAUTHENTICATED,
				 "uid %" PRIu64 " is no user of this machine; call as yourself",
				 uid);
	if (*person->name)
		snprintf(name, sizeof(name), "%s/%s", tenant->name, person->name);
	else
		snprintf(name, sizeof(name), "%s/uid:%" PRIu64, tenant->name, uid);
	if (!(account = account_open(tenant->id, name, person, err)))
		return -1;
	account->looked_up_ms = now_ms();
	withdraw_earlier_holders(account);
	return 0;
}

static void on_answer(void *owner, const struct msg *msg)
{
	struct lookup *lookup = owner;
	const struct tenant *tenant = policy_tenant(core.policy, lookup->tenant);
	struct error err;
	bool has_failed =
		tenant && tenant->is_per_user && note_person(tenant, msg, lookup->uid, &err) < 0;

	LIST_REMOVE(lookup, entry);
	waiters_answer(&lookup->waiters,
		       has_failed ? msg_of_error(0, &err) : (struct msg){ .type = MSG_DONE });
	event_release(lookup->timer);
	free(lookup);
}

static void on_late(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct lookup *lookup = context;

	lookup->is_late = true;
	waiters_answer(&lookup->waiters, (struct msg){ .type = MSG_DONE });
}

static struct lookup *start(const struct tenant *tenant, const struct credential *credential,
			    struct error *err)
{
	const struct identity *user = &credential->identity;
	const struct msg request = { MSG_LOOK_UP_USER,
				     .person = { user->uid, user->gid, user->group,
						 .proof = credential->proof } };
	struct lookup *lookup = calloc(1, sizeof(*lookup));

	error_no_memory(err);
	if (!lookup || !(lookup->timer = evtimer_new(loop, on_late, lookup)) ||
	    monitor_ask(request, on_answer, lookup, err) < 0) {
		event_release(lookup ? lookup->timer : NULL);
		free(lookup);
		return NULL;
	}
	snprintf(lookup->tenant, sizeof(lookup->tenant), "%s", tenant->name);
	lookup->uid = user->uid;
	LIST_INSERT_HEAD(&lookups, lookup, entry);
	if (account_find(tenant, user->uid))
		timer_set(lookup->timer, KNOWN_WAIT_MS);
	return lookup;
}

bool users_await(const struct tenant *tenant, const struct credential *credential,
		 struct waiter *waiter)
{
	const struct account *account = account_find(tenant, credential->identity.uid);
	struct lookup *lookup;
	struct error err;

	if (account && now_ms() < account->looked_up_ms + LOOK_UP_INTERVAL_MS)
		return false;
	LIST_FOREACH(lookup, &lookups, entry)
		if (lookup->uid == credential->identity.uid && streq(lookup->tenant, tenant->name))
			break;
	if (lookup && lookup->is_late)
		return false;
	if (lookup || (lookup = start(tenant, credential, &err)))
		waiters_add(&lookup->waiters, waiter);
	else
		waiter->answer(waiter, msg_of_error(0, &err));
	return true;
}
