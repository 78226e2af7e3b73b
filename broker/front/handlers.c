#include "broker/front/handlers.h"

#include "broker/audit/audit.h"
#include "broker/front/requests.h"
#include "broker/sandbox/departed.h"
#include "broker/sandbox/relay.h"
#include "broker/sandbox/sweep.h"
#include "broker/tenant/quota.h"

static int answer(const struct msg *request, struct msg msg)
{
	requests_answer((int)request->id, msg);
	return 0;
}

static int answer_done(const struct msg *request)
{
	return answer(request, (struct msg){ .type = MSG_DONE });
}

static int keep_open(const struct msg *request, enum client_state state, struct sandbox *sandbox)
{
	requests_keep_open((int)request->id, state, sandbox, NULL);
	return 0;
}

static int require_admin(const struct caller *caller, struct error *err)
{
	if (caller_is_admin(caller))
		return 0;
	return error_set(err, ERR_DENIED, "this is for a tenant with `admin: true`");
}

int handle_auth(const struct caller *caller, const struct msg *msg, struct error *err)
{
	account_count(caller->account, FIGURE_REQUESTS, 1);
	if (!msg->is_free && quota_take_request(caller->account, err) < 0)
		return -1;
	return answer(msg, (struct msg){ .type = MSG_TENANT,
					 .tenant = caller->account->number,
					 .sandbox = caller->credential.sandbox });
}

int handle_create(const struct caller *caller, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = sandbox_create(caller, &msg->create, (int)msg->id, err);

	return sandbox ? keep_open(msg, CLIENT_CREATING, sandbox) : -1;
}

/* An admin may see and remove anyone's, but not enter it. The id wins over a name of their own. */
static struct sandbox *find_to_manage(const struct caller *caller, const char *wanted,
				      struct error *err)
{
	struct sandbox *sandbox;

	if (caller_is_admin(caller))
		TAILQ_FOREACH(sandbox, &sandboxes, entry)
			if (sandbox->account != caller->account &&
			    sandbox->state != SANDBOX_ENDING && streq(sandbox->plan.id, wanted))
				return sandbox;
	return sandbox_find(caller, wanted, err);
}

int handle_list(const struct caller *caller, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox;

	if (*msg->sandbox) {
		if (!(sandbox = find_to_manage(caller, msg->sandbox, err)))
			return -1;
		answer(msg, sandbox_describe(sandbox));
		return answer_done(msg);
	}
	if (msg->wants_all && require_admin(caller, err) < 0)
		return -1;
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (msg->wants_all ? sandbox->state != SANDBOX_ENDING
				   : sandbox_is_visible(sandbox, caller))
			answer(msg, sandbox_describe(sandbox));
	return answer_done(msg);
}

int handle_remove(const struct caller *caller, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = find_to_manage(caller, msg->sandbox, err);
	struct error cause;

	if (!sandbox)
		return -1;
	audit_remove(caller, sandbox);
	error_set(&cause, ERR_CONFLICT, "the sandbox was removed%s",
		  sandbox->account == caller->account ? "" : " by an administrator");
	sandbox->remover = (int)msg->id;
	sandbox_end(sandbox, &cause);
	return keep_open(msg, CLIENT_REMOVING, sandbox);
}

int handle_work(const struct caller *caller, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = sandbox_find(caller, msg->sandbox, err);
	struct call *call = sandbox ? relay_open(sandbox, caller, msg, err) : NULL;

	if (!call)
		return -1;
	requests_keep_open((int)msg->id, CLIENT_RELAYING, sandbox, call);
	return 0;
}

/* With a token, the place is its sandbox, which must still be there. */
static int decide_place(const struct caller *caller, const struct msg *msg, struct place *place,
			struct error *err)
{
	const char *name = *msg->sandbox ? msg->sandbox : caller->credential.sandbox;

	if (tools_decide_place(broker.policy, caller->account->tenant, name, msg->runtime, place,
			       err) < 0)
		return -1;
	return caller_has_token(caller) && !sandbox_find(caller, place->name, err) ? -1 : 0;
}

int handle_tools(const struct caller *caller, const struct msg *msg, struct error *err)
{
	const char *languages[LANGUAGES_MAX];
	struct place place;

	if (decide_place(caller, msg, &place, err) < 0)
		return -1;

	const struct sandbox *sandbox = sandbox_find(caller, place.name, err);
	const struct departure *last = sandbox ? NULL : departed_find(caller->account, place.name);
	const struct profile *profile = place.profile;

	if (sandbox)
		profile = sandbox_rules(sandbox);
	else if (last && strings_contain(caller->account->tenant->profiles, last->profile))
		profile = policy_profile(broker.policy, last->profile);

	struct offer offer = { .sandbox = place.name,
			       .profile = profile->name,
			       .tools = profile->tools,
			       .languages = { languages, 0 },
			       .max_timeout_ms = profile->max_timeout_ms,
			       .max_output = MIN(profile->max_output, profile->max_stream),
			       .is_attached = place.runtime.target || profile->target };

	/* run_code needs a fresh sandbox, which a token or someone else's place cannot give. */
	if (!offer.is_attached && !caller_has_token(caller))
		offer.languages.count = profile->languages.count;
	for (size_t i = 0; i < offer.languages.count; i++)
		languages[i] = profile->languages.items[i].name;
	return answer(msg, (struct msg){ .type = MSG_OFFER, .offer = offer });
}

int handle_open(const struct caller *caller, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox;
	struct place place;

	if (decide_place(caller, msg, &place, err) < 0 ||
	    quota_check_job(caller->account, err) < 0 ||
	    !(sandbox = sandbox_find(caller, place.name, err)
				?: sandbox_create_for_tools(caller, &place, err)))
		return -1;
	return sandbox->state == SANDBOX_READY ? answer_done(msg)
					       : keep_open(msg, CLIENT_WAITING, sandbox);
}

int handle_renew(const struct caller *caller, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = sandbox_find(caller, msg->sandbox, err);

	if (!sandbox)
		return -1;

	uint64_t age_ms = now_ms() - sandbox->created_ms, lifetime_ms;

	if (decide_renewal(&sandbox->plan.grant, age_ms, msg->ttl_ms, &lifetime_ms, err) < 0 ||
	    audit_grant("renew", caller, sandbox, lifetime_ms - MIN(age_ms, lifetime_ms), err) < 0)
		return -1;
	sandbox->plan.grant.lifetime_ms = lifetime_ms;
	sandbox_look_again(sandbox);
	answer(msg, sandbox_describe(sandbox));
	return answer_done(msg);
}

int handle_mint(const struct caller *caller, const struct msg *msg, struct error *err)
{
	const struct sandbox *sandbox = sandbox_find(caller, msg->sandbox, err);
	struct credential token = caller->credential;
	char text[KEY_MAX + 1];
	uint64_t ttl_ms;

	if (!sandbox || decide_token(broker.policy, msg->ttl_ms, &ttl_ms, err) < 0 ||
	    audit_grant("token", caller, sandbox, ttl_ms, err) < 0)
		return -1;
	memcpy(token.sandbox, sandbox->plan.id, sizeof(token.sandbox));
	token.expires_ms = clock_ms(CLOCK_BOOTTIME) + ttl_ms;
	credential_seal(&token, text);
	return answer(msg, (struct msg){ .type = MSG_TOKEN,
					 .key = text,
					 .info = { .id = sandbox->plan.id,
						   .expires_unix_ms =
							   clock_ms(CLOCK_REALTIME) + ttl_ms } });
}

static void report(const struct msg *request, struct account *account, size_t figure_count)
{
	for (size_t which = 0; which < figure_count; which++)
		answer(request,
		       (struct msg){ .type = MSG_FIGURE,
				     .figure = { account->name, which, quota_use(account, which),
						 quota_limit(account, which) } });
}

/* The host's figures would tell a tenant what the others are doing. */
int handle_status(const struct caller *caller, const struct msg *msg, struct error *err)
{
	if (msg->wants_all && require_admin(caller, err) < 0)
		return -1;
	if (caller_is_admin(caller))
		report(msg, &host_account, FIGURE_COUNT);
	for (size_t i = 0; account_at(i); i++)
		if (account_at(i) == caller->account || (msg->wants_all && account_at(i)->tenant))
			report(msg, account_at(i), FIGURE_RESTARTS);
	return answer_done(msg);
}

int handle_sweep(const struct caller *caller, const struct msg *msg, struct error *err)
{
	if (require_admin(caller, err) < 0 || quota_check_job(caller->account, err) < 0)
		return -1;
	if (broker.is_draining)
		return broker_refuse_as_stopping(err);
	audit_gc(caller);
	sweep_now();
	return keep_open(msg, CLIENT_WAITING, NULL);
}
