/* Which sandboxes exist, whose they are, and whether there may be another. */

#include <stdio.h>

#include "broker/audit/audit.h"
#include "broker/front/requests.h"
#include "broker/host.h"
#include "broker/sandbox/departed.h"
#include "broker/sandbox/names.h"
#include "broker/sandbox/pool.h"
#include "broker/sandbox/queue.h"
#include "broker/sandbox/sandbox.h"
#include "broker/sandbox/spare.h"
#include "broker/sandbox/starters.h"
#include "broker/tenant/quota.h"
#include "broker/workspace/keeping.h"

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
	if (workspace_find(caller, wanted))
		error_set(err, ERR_CONFLICT,
			  "the sandbox \"%s\" has just stopped, and nothing was done; ask again",
			  wanted);
	else if (last && (!caller_has_token(caller) || streq(last->id, caller->credential.sandbox)))
		error_append(err, " any more: %s", last->cause);
	else if (caller_is_admin(caller) && !broker.policy->is_keyless)
		error_append(err, " of yours; an admin can only see, stop and remove another "
				  "tenant's, by its id");
	else
		error_append(err, "; it may have expired");
}

struct sandbox *sandbox_look_up(const struct caller *caller, const char *wanted)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox_is_visible(sandbox, caller) && *wanted &&
		    (streq(sandbox->plan.id, wanted) || streq(sandbox->name, wanted)))
			break;
	return sandbox;
}

struct sandbox *sandbox_find(const struct caller *caller, const char *wanted, struct error *err)
{
	struct sandbox *sandbox = sandbox_look_up(caller, wanted);

	if (sandbox)
		sandbox->used_ms = now_ms();
	else
		explain_absence(caller, wanted, err);
	return sandbox;
}

const struct profile *sandbox_rules(const struct sandbox *sandbox)
{
	const struct profile *own = sandbox->plan.config.profile;

	return sandbox->policy == broker.policy ? own : policy_profile(broker.policy, own->name);
}

/* `sign` is 1 or -1. The host is not held to what is ending, which has nearly gone. */
static void tally(const struct sandbox *sandbox, int sign)
{
	struct account *account = sandbox->account;

	if (sandbox->state == SANDBOX_ENDING) {
		account_count(sandbox->kept_for ?: account, COUNTER_ENDING, sign);
		return;
	}
	if (sandbox->state == SANDBOX_READY && sandbox_is_spare(sandbox))
		account_count(account, sandbox->kept_for ? COUNTER_REUSE_READY : COUNTER_POOL_READY,
			      sign);
	if (sandbox->state == SANDBOX_QUEUED)
		account_count(account, COUNTER_QUEUED, sign);
	for (size_t i = 0; i < HELD_COUNTERS; i++) {
		uint64_t change = (uint64_t)sign * sandbox->need[i];

		account->counters[i] += change;
		if (sandbox->state != SANDBOX_QUEUED) {
			account->running[i] += change;
			host_account.counters[i] += change;
		}
	}
}

void sandbox_set_state(struct sandbox *sandbox, enum sandbox_state state)
{
	tally(sandbox, -1);
	sandbox->state = state;
	tally(sandbox, 1);
}

void sandbox_set_account(struct sandbox *sandbox, struct account *account)
{
	tally(sandbox, -1);
	sandbox->account = account;
	tally(sandbox, 1);
}

static void start_clock(struct sandbox *sandbox)
{
	sandbox->created_ms = sandbox->used_ms = now_ms();
	sandbox->created_unix_ms = clock_ms(CLOCK_REALTIME);
}

static void weigh(const struct sandbox_config *config, uint64_t need[static HELD_COUNTERS])
{
	for (size_t i = 0; i < HELD_COUNTERS; i++)
		need[i] = quota_need(config->backend, &config->limits, i);
}

/* It is counted as queued. */
static struct sandbox *enlist(struct account *account, const struct sandbox_config *config,
			      struct error *err)
{
	struct sandbox *sandbox = malloc(sizeof(*sandbox));

	if (!sandbox) {
		error_no_memory(err);
		return NULL;
	}
	*sandbox = (struct sandbox){
		.state = SANDBOX_QUEUED,
		.account = account,
		.policy = policy_hold(broker.policy),
		.plan = { .config = *config, .person = &account->person },
		.creator = NO_CLIENT,
		.remover = NO_CLIENT,
	};
	start_clock(sandbox);
	weigh(config, sandbox->need);
	host_random_id(sandbox->plan.id);
	memcpy(sandbox->first_id, sandbox->plan.id, sizeof(sandbox->first_id));
	TAILQ_INSERT_TAIL(&sandboxes, sandbox, entry);
	tally(sandbox, 1);
	return sandbox;
}

int sandbox_create_spare(const struct sandbox_config *config, struct error *err)
{
	struct sandbox *sandbox = enlist(&spare_account, config, err);

	if (!sandbox)
		return -1;
	sandbox->plan.may_be_spare = true;
	if (sandbox_start_timer(sandbox, err) == 0 && plan_choose_user(&sandbox->plan, err) == 0 &&
	    sandbox_launch(sandbox, err) == 0)
		return 0;
	sandbox_free(sandbox);
	return -1;
}

/* To its new owner, and in the audit log, it is a sandbox that has just been made. */
static int hand_over(struct sandbox *spare, const struct caller *caller,
		     const struct sandbox_config *config, struct error *err)
{
	spare->plan.config = *config;
	spare->maker = caller->credential.identity;
	starters_clear(spare);
	if (audit_create(caller, spare, err) < 0) {
		sandbox_end(spare, err);
		return -1;
	}
	host_account.counters[spare->kept_for ? COUNTER_REUSES : COUNTER_POOL_HITS]++;
	sandbox_set_account(spare, caller->account);
	start_clock(spare);
	TAILQ_REMOVE(&sandboxes, spare, entry);
	TAILQ_INSERT_TAIL(&sandboxes, spare, entry);
	sandbox_commission(spare);
	sandbox_look_again(spare);
	pool_wake();
	return 0;
}

void sandbox_replace(struct sandbox *queued, struct sandbox *spare)
{
	struct error cause = { .code = ERR_CONFLICT,
			       .message = "a sandbox that was used before took its place" };

	memcpy(spare->name, queued->name, sizeof(spare->name));
	spare->is_one_shot = true;
	if (hand_over(spare, requests_caller(queued->creator), &queued->plan.config, &cause) == 0) {
		spare->creator = queued->creator;
		queued->creator = NO_CLIENT;
		requests_keep_open(spare->creator, CLIENT_CREATING, spare, NULL);
		sandbox_announce(spare);
	}
	sandbox_end(queued, &cause);
}

static int admit(struct sandbox *sandbox, const struct caller *caller, struct error *err)
{
	if (sandbox_start_timer(sandbox, err) < 0 || queue_check(sandbox, err) < 0 ||
	    plan_choose_user(&sandbox->plan, err) < 0 || keeping_begin(sandbox, caller, err) < 0 ||
	    audit_create(caller, sandbox, err) < 0)
		return -1;
	if (queue_join(sandbox, err) == 0)
		return 0;
	audit_end(sandbox, err);
	return -1;
}

static struct sandbox *add_sandbox(const struct caller *caller,
				   const struct sandbox_request *request,
				   const struct sandbox_config *config, int creator,
				   struct error *err)
{
	uint64_t need[HELD_COUNTERS];
	struct sandbox *sandbox;

	weigh(config, need);
	if (sandbox_look_up(caller, request->name)) {
		error_set(err, ERR_CONFLICT, "name: there is already a sandbox \"%s\"",
			  request->name);
		return NULL;
	}
	if (quota_check_sandbox(caller->account, need, err) < 0)
		return NULL;

	/* Whoever is waiting for room comes first. */
	struct sandbox *spare = host_account.counters[COUNTER_QUEUED]
					? NULL
					: spare_find(caller->account, config, request->one_shot);

	if (!(sandbox = spare ?: enlist(caller->account, config, err)))
		return NULL;
	snprintf(sandbox->name, sizeof(sandbox->name), "%s", request->name);
	sandbox->is_one_shot = request->one_shot;
	sandbox->maker = caller->credential.identity;
	if (spare && hand_over(spare, caller, config, err) < 0)
		return NULL;
	sandbox->creator = creator;
	sandbox->plan.may_be_spare |= spare_is_wanted_after(sandbox);
	if (spare || admit(sandbox, caller, err) == 0)
		return sandbox;
	keeping_end(sandbox);
	sandbox_free(sandbox);
	return NULL;
}

struct sandbox *sandbox_create(const struct caller *caller, const struct sandbox_request *request,
			       int creator, struct error *err)
{
	struct sandbox_config config;

	if (keeping_decide(caller, request, &config, err) < 0)
		return NULL;
	return add_sandbox(caller, request, &config, creator, err);
}

struct sandbox *sandbox_create_for_tools(const struct caller *caller, const struct place *place,
					 struct error *err)
{
	static const struct departure none;
	const struct workspace *stopped = workspace_find(caller, place->name);
	const struct departure *last = departed_find(caller->account, place->name) ?: &none;
	const struct sandbox_request request = { .profile = last->profile,
						 .image = last->image,
						 .limits = last->limits,
						 .language = "",
						 .name = place->name };
	const struct profile *profile = place->profile;
	struct sandbox_config config = { .profile = profile,
					 .backend = place->runtime.backend,
					 .is_clients_runtime = true,
					 .limits = profile->limits,
					 .lifetime_ms = profile->max_lifetime_ms,
					 .idle_ms = profile->idle_ms };

	if (stopped)
		return keeping_resume(caller, stopped, err);
	if (place->runtime.target)
		snprintf(config.target, sizeof(config.target), "%s", place->runtime.target);
	else if (keeping_decide(caller, &request, &config, err) < 0)
		return NULL;
	if (config.profile->is_pinned && streq(place->name, DEFAULT_SANDBOX))
		config.lifetime_ms = config.idle_ms = UNLIMITED;

	bool is_replacement = last != &none || names_contain(caller->account, place->name);
	struct sandbox *sandbox = add_sandbox(caller, &request, &config, NO_CLIENT, err);

	if (sandbox && is_replacement)
		sandbox->notice = strdup(
			last != &none
				? last->cause
				: "the server was restarted, or it ended long ago, so this one "
				  "has the default profile");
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
	starters_clear(sandbox);
	free(sandbox);
}

struct msg sandbox_describe(const struct sandbox *sandbox)
{
	const struct sandbox_config *config = &sandbox->plan.config;

	return (struct msg){
		.type = MSG_SANDBOX,
		.tenant = sandbox->account->number,
		.info = { .id = sandbox->plan.id,
			  .name = sandbox->name,
			  .tenant = sandbox->account->name,
			  .profile = config->profile->name,
			  .image = *config->target ? config->target : image_familiar(config->image),
			  .queued = sandbox->state == SANDBOX_QUEUED,
			  .ready = sandbox->state >= SANDBOX_READY,
			  .kept = config->keeps_workspace,
			  .unenforced = sandbox->unenforced,
			  .resumed = *sandbox->plan.instance,
			  .created_unix_ms = sandbox->created_unix_ms,
			  .expires_unix_ms =
				  MIN(sandbox->created_unix_ms + config->lifetime_ms, UNLIMITED),
			  .limits = backend_is_attached(config->backend) ? (struct limits){ 0 }
									 : config->limits },
	};
}
