/* Which sandboxes exist, whose they are, and whether there may be another. */

#include <stdio.h>

#include "broker/audit/audit.h"
#include "broker/front/requests.h"
#include "broker/host.h"
#include "broker/sandbox/departed.h"
#include "broker/sandbox/queue.h"
#include "broker/sandbox/sandbox.h"
#include "broker/tenant/quota.h"

struct sandboxes sandboxes = TAILQ_HEAD_INITIALIZER(sandboxes);

bool sandbox_is_visible(const struct sandbox *sandbox, const struct caller *caller)
{
	return sandbox->account == caller->account && sandbox->state != SANDBOX_ENDING &&
	       (!caller_has_token(caller) || streq(caller->credential.sandbox, sandbox->plan.id));
}

static void explain_absence(const struct caller *caller, const char *wanted, struct error *err)
{
	const struct departure *last = *wanted ? departed_find(caller->account, wanted) : NULL;

	error_set(err, ERR_NOT_FOUND, "there is no sandbox \"%s\"", wanted);
	if (last && (!caller_has_token(caller) || streq(last->id, caller->credential.sandbox)))
		error_append(err, " any more: %s", last->cause);
	else if (caller_is_admin(caller) && !broker.policy->is_keyless)
		error_append(
			err,
			" of yours; an admin can only see and remove another tenant's, by its id");
	else
		error_append(err, "; it may have expired");
}

struct sandbox *sandbox_find(const struct caller *caller, const char *wanted, struct error *err)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox_is_visible(sandbox, caller) && *wanted &&
		    (streq(sandbox->plan.id, wanted) || streq(sandbox->name, wanted))) {
			sandbox->used_ms = now_ms();
			return sandbox;
		}
	explain_absence(caller, wanted, err);
	return NULL;
}

const struct profile *sandbox_rules(const struct sandbox *sandbox)
{
	const struct profile *own = sandbox->plan.grant.profile;

	return sandbox->policy == broker.policy ? own : policy_profile(broker.policy, own->name);
}

/* `sign` is 1 or -1. The host is not held to what is ending, which has nearly gone. */
static void tally(const struct sandbox *sandbox, int sign)
{
	struct account *account = sandbox->account;

	if (sandbox->state == SANDBOX_ENDING) {
		account->ending += (uint64_t)sign;
		return;
	}
	if (sandbox->state == SANDBOX_QUEUED)
		account_count(account, FIGURE_QUEUED, sign);
	for (size_t i = 0; i < HELD_FIGURES; i++) {
		uint64_t change = (uint64_t)sign * sandbox->need[i];

		account->figures[i] += change;
		if (sandbox->state != SANDBOX_QUEUED) {
			account->running[i] += change;
			host_account.figures[i] += change;
		}
	}
}

void sandbox_set_state(struct sandbox *sandbox, enum sandbox_state state)
{
	tally(sandbox, -1);
	sandbox->state = state;
	tally(sandbox, 1);
}

static int admit(struct sandbox *sandbox, const struct caller *caller, struct error *err)
{
	if (sandbox_start_timer(sandbox, err) < 0 || queue_check(sandbox, err) < 0 ||
	    plan_choose_user(&sandbox->plan, err) < 0 || audit_create(caller, sandbox, err) < 0)
		return -1;
	if (queue_join(sandbox, err) == 0)
		return 0;
	audit_end(sandbox, err);
	return -1;
}

static struct sandbox *add_sandbox(const struct caller *caller,
				   const struct sandbox_request *request, const struct grant *grant,
				   int creator, struct error *err)
{
	uint64_t need[HELD_FIGURES];
	struct sandbox *sandbox;

	for (size_t i = 0; i < HELD_FIGURES; i++)
		need[i] = quota_need(grant->backend, &grant->limits, i);
	if (sandbox_find(caller, request->name, err)) {
		error_set(err, ERR_CONFLICT, "name: there is already a sandbox \"%s\"",
			  request->name);
		return NULL;
	}
	if (quota_check_sandbox(caller->account, need, err) < 0)
		return NULL;
	if (!(sandbox = malloc(sizeof(*sandbox)))) {
		error_no_memory(err);
		return NULL;
	}
	*sandbox = (struct sandbox){
		.state = SANDBOX_QUEUED,
		.account = caller->account,
		.policy = policy_hold(broker.policy),
		.plan = { .grant = *grant, .person = &caller->account->person },
		.is_one_shot = request->one_shot,
		.creator = creator,
		.remover = NO_CLIENT,
		.created_ms = now_ms(),
		.created_unix_ms = clock_ms(CLOCK_REALTIME),
	};
	memcpy(sandbox->need, need, sizeof(need));
	host_random_id(sandbox->plan.id);
	snprintf(sandbox->name, sizeof(sandbox->name), "%s", request->name);
	TAILQ_INSERT_TAIL(&sandboxes, sandbox, entry);
	tally(sandbox, 1);
	if (admit(sandbox, caller, err) == 0)
		return sandbox;
	sandbox_free(sandbox);
	return NULL;
}

struct sandbox *sandbox_create(const struct caller *caller, const struct sandbox_request *request,
			       int creator, struct error *err)
{
	struct grant grant;

	if (decide_sandbox(broker.policy, caller->account->tenant, request, &grant, err) < 0)
		return NULL;
	return add_sandbox(caller, request, &grant, creator, err);
}

struct sandbox *sandbox_create_for_tools(const struct caller *caller, const struct place *place,
					 struct error *err)
{
	static const struct departure none;
	const struct tenant *tenant = caller->account->tenant;
	const struct departure *last = departed_find(caller->account, place->name) ?: &none;
	const struct sandbox_request request = { .profile = last->profile,
						 .image = last->image,
						 .limits = last->limits,
						 .language = "",
						 .name = place->name };
	const struct profile *profile = place->profile;
	struct grant grant = { .profile = profile,
			       .backend = place->runtime.backend,
			       .is_clients_runtime = true,
			       .limits = profile->limits,
			       .lifetime_ms = profile->max_lifetime_ms,
			       .idle_ms = profile->idle_ms };

	if (place->runtime.target)
		snprintf(grant.target, sizeof(grant.target), "%s", place->runtime.target);
	else if (decide_sandbox(broker.policy, tenant, &request, &grant, err) < 0)
		return NULL;
	if (grant.profile->is_pinned && streq(place->name, DEFAULT_SANDBOX))
		grant.lifetime_ms = grant.idle_ms = UNLIMITED;

	struct sandbox *sandbox = add_sandbox(caller, &request, &grant, NO_CLIENT, err);

	if (sandbox && last != &none)
		sandbox->notice = strdup(last->cause);
	return sandbox;
}

void sandbox_free(struct sandbox *sandbox)
{
	tally(sandbox, -1);
	TAILQ_REMOVE(&sandboxes, sandbox, entry);
	policy_release(sandbox->policy);
	link_free(sandbox->runner);
	link_free(sandbox->launcher);
	event_release(sandbox->timer);
	free(sandbox->limit_hint);
	free(sandbox->notice);
	free(sandbox);
}

struct msg sandbox_describe(const struct sandbox *sandbox)
{
	const struct grant *grant = &sandbox->plan.grant;

	return (struct msg){
		.type = MSG_SANDBOX,
		.info = { .id = sandbox->plan.id,
			  .name = sandbox->name,
			  .tenant = sandbox->account->name,
			  .profile = grant->profile->name,
			  .image = *grant->target ? grant->target : image_familiar(grant->image),
			  .queued = sandbox->state == SANDBOX_QUEUED,
			  .ready = sandbox->state >= SANDBOX_READY,
			  .created_unix_ms = sandbox->created_unix_ms,
			  .expires_unix_ms =
				  MIN(sandbox->created_unix_ms + grant->lifetime_ms, UNLIMITED),
			  .limits = backend_is_attached(grant->backend) ? (struct limits){ 0 }
									: grant->limits },
	};
}
