#include "broker/core/requests/handlers.h"

#include <stdio.h>

#include "broker/core/accounts/quota.h"
#include "broker/core/base/monitor.h"
#include "broker/core/net/ports.h"
#include "broker/core/requests/reread.h"
#include "broker/core/sandbox/create.h"
#include "broker/core/sandbox/events.h"
#include "broker/core/sandbox/keeping.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/relay.h"
#include "broker/core/sandbox/saved.h"
#include "broker/core/sandbox/spare.h"
#include "broker/core/sandbox/sweep.h"
#include "broker/core/sandbox/tombstone.h"

int require_admin(const struct caller *caller, struct error *err)
{
	if (caller_is_admin(caller))
		return 0;
	return error_set(err, ERR_DENIED, "this is for a tenant with `admin: true`");
}

int handle_create(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	struct sandbox *sandbox = spare_await(caller->account, &msg->create);

	if (sandbox)
		return request_keep_open(request, REQUEST_WAITING, &sandbox->sharers);
	if (!(sandbox = sandbox_create(caller, &msg->create, err)))
		return -1;
	request_keep_open(request, REQUEST_CREATING, &sandbox->creator);
	if (sandbox->was_ready)
		sandbox_announce(sandbox);
	else if (sandbox->state == SANDBOX_QUEUED)
		request_answer(
			request,
			(struct msg){ MSG_PROGRESS, .text = "the host is full; waiting for room" });
	return 0;
}

static bool is_any_tenants(const struct sandbox *sandbox)
{
	return sandbox->state != SANDBOX_ENDING && !sandbox_is_spare(sandbox);
}

/* An admin may see, stop and remove anyone's, but not enter it. The id wins over a name. */
static struct sandbox *find_to_manage(const struct caller *caller, const char *wanted,
				      struct error *err)
{
	struct sandbox *sandbox;

	if (caller_is_admin(caller))
		TAILQ_FOREACH(sandbox, &sandboxes, entry)
			if (sandbox->account != caller->account && is_any_tenants(sandbox) &&
			    streq(sandbox->id, wanted))
				return sandbox;
	return sandbox_find(caller, wanted, err);
}

/* Likewise, among the stopped. */
static struct workspace *find_stopped(const struct caller *caller, const char *wanted)
{
	struct workspace *workspace = caller_is_admin(caller) ? workspace_with_id(wanted) : NULL;

	workspace = workspace ?: workspace_find(caller, wanted);
	return workspace && !workspace->sandbox ? workspace : NULL;
}

int handle_list(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	const struct workspace *workspace = find_stopped(caller, msg->sandbox);
	struct sandbox *sandbox = NULL;

	if (*msg->sandbox) {
		if (!workspace && !(sandbox = find_to_manage(caller, msg->sandbox, err)))
			return -1;
		request_answer(request, workspace ? workspace_describe(workspace)
						  : sandbox_describe(sandbox));
		return request_done(request);
	}
	if (msg->wants_all && require_admin(caller, err) < 0)
		return -1;
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (msg->wants_all ? is_any_tenants(sandbox) : sandbox_is_visible(sandbox, caller))
			request_answer(request, sandbox_describe(sandbox));
	TAILQ_FOREACH(workspace, &workspaces, entry)
		if (!workspace->sandbox &&
		    (msg->wants_all || workspace_is_visible(workspace, caller)))
			request_answer(request, workspace_describe(workspace));
	return request_done(request);
}

/* The earliest of a workspace's sandboxes to remain is the one that can have its image. */
static int await_release(struct request *request, const char *id, struct error *err)
{
	struct sandbox *sandbox = sandbox_with_id(id);

	if (!sandbox)
		return request_done(request);
	if (LIST_EMPTY(&sandbox->remover))
		return request_keep_open(request, REQUEST_PENDING, &sandbox->remover);
	if (quota_check_job(request->caller.account, err) < 0)
		return -1;
	return request_keep_open(request, REQUEST_WAITING, &sandbox->sharers);
}

static int stop_sandbox(struct request *request, struct sandbox *sandbox, const char *wanted,
			struct error *err)
{
	if (!sandbox->workspace)
		return error_set(err, ERR_CONFLICT,
				 "stopping \"%s\" would lose its files: its workspace is not kept, "
				 "since %s",
				 wanted,
				 *sandbox->name && !sandbox->is_one_shot
					 ? "it was not made under a profile with `teardown: stop`"
					 : "only a named sandbox's can be");
	audit_remove(&request->caller, sandbox, true);
	sandbox_end(
		sandbox,
		CAUSE(ERR_CONFLICT, "the sandbox was stopped%s",
		      sandbox->account == request->caller.account ? "" : " by an administrator"));
	return await_release(request, sandbox->id, err);
}

static int remove_sandbox(struct request *request, struct sandbox *sandbox)
{
	audit_remove(&request->caller, sandbox, false);
	if (!request->is_prompt)
		request_keep_open(request, REQUEST_PENDING, &sandbox->remover);
	sandbox_end(
		sandbox,
		CAUSE(ERR_CONFLICT, "the sandbox was removed%s",
		      sandbox->account == request->caller.account ? "" : " by an administrator"));
	return request->is_prompt ? request_done(request) : 0;
}

/* It goes on even if its caller does not, since the files are as good as gone. */
static void on_marked_removed(void *owner, struct store_outcome outcome)
{
	struct workspace *workspace = owner;
	struct request *request = (struct request *)LIST_FIRST(&workspace->removers);
	struct sandbox *sandbox = workspace->sandbox;

	if (outcome.failure && outcome.is_unwritten) {
		waiters_answer(&workspace->removers, msg_of_error(0, outcome.failure));
		return;
	}
	if (request)
		waiters_add(NULL, &request->waiter);
	keeping_note_removed(workspace, request ? &request->caller
						: &(struct caller){ .account = &host_account });
	/* A stalled store will get to it, unless it is replaced first. */
	if (request && outcome.failure) {
		request_fail(
			request,
			CAUSE(ERR_UNAVAILABLE,
			      "the removal is not confirmed, since the state_dir's disk does not "
			      "answer; the workspace may come back after a restart"));
		request = NULL;
	}
	if (sandbox && request)
		remove_sandbox(request, sandbox);
	else if (sandbox)
		sandbox_end(sandbox, CAUSE(ERR_CONFLICT, "the sandbox was removed"));
	else if (request)
		request_done(request);
}

int handle_remove(struct request *request, const struct msg *msg, struct error *err)
{
	struct workspace *workspace = find_stopped(&request->caller, msg->sandbox);
	struct sandbox *sandbox =
		workspace ? NULL : find_to_manage(&request->caller, msg->sandbox, err);

	if (!workspace && !sandbox)
		return -1;
	request->is_prompt = msg->removal.is_prompt;
	if (msg->removal.only_stops)
		return sandbox ? stop_sandbox(request, sandbox, msg->sandbox, err)
			       : await_release(request, workspace->id, err);
	if (sandbox && msg->removal.only_if_stopped)
		return error_set(err, ERR_CONFLICT, "the sandbox has started again, and is left");
	if (sandbox && !(workspace = sandbox->workspace))
		return remove_sandbox(request, sandbox);
	if (workspace_mark_removed(workspace, &workspace->wait, err) < 0)
		return -1;
	request_keep_open(request, REQUEST_PENDING, &workspace->removers);
	store_await(&workspace->wait, on_marked_removed, workspace);
	return 0;
}

int handle_work(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	struct sandbox *sandbox = sandbox_find(caller, msg->sandbox, err);

	if (!sandbox)
		return -1;
	request->state = REQUEST_RELAYING;
	return relay_open(sandbox, caller, msg, &request->waiter, &request->call, err);
}

/* With a token, the target is its sandbox, which must still be there. */
static int decide_target(const struct caller *caller, const struct msg *msg, struct target *target,
			 struct error *err)
{
	const char *name = *msg->sandbox ? msg->sandbox : caller->credential.sandbox;

	if (tools_decide_target(core.policy, caller->account->tenant, name, msg->runtime ?: "",
				target, err) < 0)
		return -1;
	if (!caller_has_token(caller) || workspace_find(caller, target->name))
		return 0;
	return sandbox_find(caller, target->name, err) ? 0 : -1;
}

/* Puts the offer into the reply, and sends it. */
static int answer_with_offer(struct request *request, const struct msg *msg, struct msg reply,
			     struct error *err)
{
	const struct caller *caller = &request->caller;
	const char *languages[LANGUAGES_MAX];
	struct target target;

	if (decide_target(caller, msg, &target, err) < 0)
		return -1;

	const struct sandbox *sandbox = sandbox_look_up(caller, target.name);
	const struct tombstone *last =
		sandbox ? NULL : tombstone_find(caller->account, target.name);
	const struct workspace *stopped = sandbox ? NULL : workspace_find(caller, target.name);
	const char *last_profile = stopped ? stopped->record.profile : last ? last->profile : "";
	const struct profile *profile = target.profile;

	if (sandbox)
		profile = sandbox_rules(sandbox);
	else if (strings_contain(caller->account->tenant->profiles, last_profile))
		profile = policy_profile(core.policy, last_profile);

	struct offer offer = { .sandbox = target.name,
			       .profile = profile->name,
			       .tools = profile->tools,
			       .languages = { languages, 0 },
			       .max_timeout_ms = profile->max_timeout_ms,
			       .max_output = MIN(profile->max_output, profile->max_stream),
			       .is_attached = target.runtime.target || profile->target };

	/* A sandbox keeps the target and the waivers that it began with, whatever a reload says. */
	uint64_t waived = profile->allow_unenforced | (sandbox ? sandbox->config.waived : 0);

	offer.is_attached |= sandbox && backend_is_attached(sandbox->config.backend);
	offer.has_network =
		offer.is_attached || profile->egress.count || waived >> LIMIT_NETWORK & 1;

	/* run_code needs a fresh sandbox, which a token or someone else's place cannot give. */
	if (!offer.is_attached && !caller_has_token(caller))
		offer.languages.count = profile->languages.count;
	for (size_t i = 0; i < offer.languages.count; i++)
		languages[i] = profile->languages.items[i].name;

	struct error forwarded;

	if (profile->vm.has_docker && !offer.is_attached) {
		error_set(&forwarded, ERR_INVALID, "%s", "");
		for (size_t i = 0; i < profile->env_allow.count; i++)
			error_append(&forwarded, "%s%s", i ? ", " : "",
				     profile->env_allow.items[i]);
		offer.forwarded = forwarded.message;
		offer.teardown = teardown_names[profile->teardown];
		offer.host_boot_id = core.server.boot_id;
	} else {
		offer.tools &= ~TOOLS_FOR_DOCKER;
	}
	reply.offer = offer;
	return request_answer(request, reply);
}

static bool needs_waking(const struct workspace *workspace)
{
	return workspace && (!workspace->sandbox || workspace->sandbox->state != SANDBOX_READY);
}

int handle_auth(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	struct account *account = caller->account;

	if (account == &host_account)
		return request_answer(request, (struct msg){ .type = MSG_TENANT });

	const struct workspace *kept = workspace_find(caller, msg->sandbox);
	uint64_t since_boot_ms = clock_ms(CLOCK_BOOTTIME);

	account_count(account, COUNTER_REQUESTS, 1);
	if (!msg->auth.is_free && quota_take_request(account, err) < 0)
		return -1;

	/* A kept sandbox may stop, a token may expire, and max_rate must have room for every
	 * repeat. */
	const struct msg reply = { .type = MSG_TENANT,
				   .tenant = account->id,
				   .has_stopped = msg->auth.enters && needs_waking(kept),
				   .may_repeat = !kept && !caller_has_token(caller) &&
						 quota_use(account, COUNTER_RATE) <=
							 quota_limit(account, COUNTER_RATE) / 2,
				   .sandbox = caller->credential.sandbox,
				   .valid_ms = caller->credential.expires_ms -
					       MIN(caller->credential.expires_ms, since_boot_ms) };

	if (msg->auth.wants_offer && !account->tenant->is_metrics_only &&
	    answer_with_offer(request, msg, reply, err) == 0)
		return 0;
	return request_answer(request, reply);
}

int handle_tools(struct request *request, const struct msg *msg, struct error *err)
{
	return answer_with_offer(request, msg, (struct msg){ .type = MSG_OFFER }, err);
}

static int check_autocreate(const struct caller *caller, const struct target *target,
			    struct error *err)
{
	if (target->profile->autocreates || sandbox_look_up(caller, target->name) ||
	    workspace_find(caller, target->name))
		return 0;
	return error_set(err, ERR_DENIED,
			 "there is no sandbox \"%s\", and profile %s has `autocreate: false`; run: "
			 "cordon create --name %s",
			 target->name, target->profile->name, target->name);
}

int handle_open(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	struct sandbox *sandbox;
	struct target target;

	if (decide_target(caller, msg, &target, err) < 0 ||
	    quota_check_job(caller->account, err) < 0 ||
	    check_autocreate(caller, &target, err) < 0 ||
	    !(sandbox = sandbox_find(caller, target.name, err)
				?: sandbox_create_for_tools(caller, &target, err)))
		return -1;
	return sandbox->state == SANDBOX_READY
		       ? request_done(request)
		       : request_keep_open(request, REQUEST_WAITING, &sandbox->sharers);
}

int handle_wake(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	const struct workspace *workspace = workspace_find(caller, msg->sandbox);
	struct sandbox *sandbox;

	if (!needs_waking(workspace))
		return sandbox_find(caller, msg->sandbox, err) ? request_done(request) : -1;
	if (quota_check_job(caller->account, err) < 0 ||
	    !(sandbox = workspace->sandbox ?: sandbox_wake(caller, workspace, err)))
		return -1;
	return request_keep_open(request, REQUEST_WAITING, &sandbox->sharers);
}

/* Its `ttl_ms` is by now the whole lifetime. */
static int renew(struct request *request, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = sandbox_find(&request->caller, msg->sandbox, err);

	if (!sandbox)
		return -1;
	sandbox->config.lifetime_ms = msg->ttl_ms;
	saved_update(sandbox);
	sandbox_look_again(sandbox);
	request_answer(request, sandbox_describe(sandbox));
	return request_done(request);
}

int handle_renew(struct request *request, const struct msg *msg, struct error *err)
{
	const struct sandbox *sandbox = sandbox_find(&request->caller, msg->sandbox, err);

	if (!sandbox)
		return -1;

	uint64_t age_ms = now_ms() - sandbox->created_ms;
	struct msg decided = { MSG_RENEW, .sandbox = sandbox->id };

	if (decide_renewal(&sandbox->config, age_ms, msg->ttl_ms, &decided.ttl_ms, err) < 0 ||
	    audit_ttl("renew", &request->caller, sandbox,
		      decided.ttl_ms - MIN(age_ms, decided.ttl_ms), &request->wait, err) < 0)
		return -1;
	return request_after_store(request, &decided, renew, err);
}

static int mint(struct request *request, const struct msg *msg, struct error *err UNUSED)
{
	struct credential token = request->caller.credential;
	char text[KEY_MAX + 1];

	snprintf(token.sandbox, sizeof(token.sandbox), "%s", msg->sandbox);
	token.port = (uint16_t)msg->preview_port;
	token.expires_ms = MIN(clock_ms(CLOCK_BOOTTIME) + msg->ttl_ms, UNLIMITED);
	credential_seal(&token, core.server.token_secret, text);

	const struct sandbox_info info = {
		msg->sandbox,
		.expires_unix_ms = MIN(clock_ms(CLOCK_REALTIME) + msg->ttl_ms, UNLIMITED)
	};

	return request_answer(request, (struct msg){ MSG_TOKEN, .key = text, .info = info });
}

int handle_mint(struct request *request, const struct msg *msg, struct error *err)
{
	const struct sandbox *sandbox = sandbox_find(&request->caller, msg->sandbox, err);
	struct msg decided = { MSG_MINT, .sandbox = sandbox ? sandbox->id : "",
			       .preview_port = msg->preview_port };

	if (!sandbox ||
	    (msg->preview_port
		     ? decide_preview(sandbox_rules(sandbox), msg->ttl_ms, &decided.ttl_ms, err)
		     : decide_token(core.policy, msg->ttl_ms, &decided.ttl_ms, err)) < 0 ||
	    audit_token(&request->caller, sandbox, &decided, &request->wait, err) < 0)
		return -1;
	return request_after_store(request, &decided, mint, err);
}

int handle_ports(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	const struct workspace *workspace = workspace_find(caller, msg->sandbox);
	bool is_stopped = workspace && !workspace->sandbox;
	bool only_lists = msg->port.op == PORTS_LIST;

	if (only_lists && find_stopped(caller, msg->sandbox))
		return request_done(request);
	if (is_stopped && msg->port.op == PORTS_WITHDRAW)
		return error_set(err, ERR_NOT_FOUND,
				 "that port is not published: a stopped sandbox has none");

	struct sandbox *sandbox =
		(only_lists ? find_to_manage : sandbox_find)(caller, msg->sandbox, err);

	if (!sandbox ||
	    (msg->port.op == PORTS_WITHDRAW && ports_withdraw(sandbox, caller, msg, err) < 0))
		return -1;
	if (msg->port.op == PORTS_PUBLISH) {
		request->state = REQUEST_PENDING;
		if (quota_check_audit(caller->account, err) < 0)
			return -1;
		return ports_publish(sandbox, caller, msg, &request->waiter, err);
	}
	if (only_lists)
		ports_list(sandbox, &request->waiter);
	return request_done(request);
}

static void report(struct request *request, struct account *account, size_t counter_count)
{
	for (size_t which = 0; which < counter_count; which++)
		request_answer(request, (struct msg){ .type = MSG_COUNTER,
						      .counter = { account->name, which,
								   quota_use(account, which),
								   quota_limit(account, which) } });
}

static void count_footprints(void)
{
	const struct sandbox *sandbox;
	struct account *account;

	host_account.counters[COUNTER_MEMORY_USED] = host_account.counters[COUNTER_DISK_USED] = 0;
	LIST_FOREACH(account, &accounts, entry)
		account->counters[COUNTER_MEMORY_USED] = account->counters[COUNTER_DISK_USED] = 0;
	TAILQ_FOREACH(sandbox, &sandboxes, entry) {
		if (sandbox->state != SANDBOX_READY)
			continue;
		account = sandbox_is_spare(sandbox) ? &host_account : sandbox->account;
		account_count(account, COUNTER_MEMORY_USED, (int64_t)sandbox->footprint.memory);
		account_count(account, COUNTER_DISK_USED, (int64_t)sandbox->footprint.disk);
	}
}

/* The host's counters would tell a tenant what the others are doing. */
int handle_status(struct request *request, const struct msg *msg, struct error *err)
{
	const struct caller *caller = &request->caller;
	bool sees_all = caller_is_admin(caller) || caller->account->tenant->is_metrics_only;
	struct account *account;

	if (msg->wants_all && !sees_all)
		return require_admin(caller, err);
	count_footprints();
	host_account.counters[COUNTER_STATE_ROOM] = store_status.room;
	host_account.counters[COUNTER_AUDIT_FAILING] =
		store_status.is_log_failing || store_status.is_stalled;
	if (sees_all)
		report(request, &host_account, COUNTER_COUNT);
	LIST_FOREACH(account, &accounts, entry)
		if (account == caller->account || (msg->wants_all && account->tenant)) {
			snapshots_count(account);
			report(request, account, COUNTER_RESTARTS);
		}
	return request_done(request);
}

int handle_sweep(struct request *request, const struct msg *msg UNUSED, struct error *err)
{
	const struct caller *caller = &request->caller;

	if (require_admin(caller, err) < 0 || quota_check_job(caller->account, err) < 0)
		return -1;
	if (core.is_draining)
		return core_refuse_as_stopping(err);
	audit_by_admin("gc", caller);
	sweep_now();
	return request_keep_open(request, REQUEST_WAITING, &sweep_waiters);
}

int handle_reload(struct request *request, const struct msg *msg UNUSED, struct error *err)
{
	if (!caller_owns_server(&request->caller) && require_admin(&request->caller, err) < 0)
		return -1;
	if (core.is_draining)
		return core_refuse_as_stopping(err);
	audit_by_admin("reload", &request->caller);
	return reread_ask(request, err);
}

static void on_restart_answer(void *waiters, const struct msg *msg)
{
	waiters_answer(waiters, *msg);
	core.is_leaving |= msg->type == MSG_DONE;
}

int handle_restart(struct request *request, const struct msg *msg UNUSED, struct error *err)
{
	static struct waiters askers;

	if (require_admin(&request->caller, err) < 0)
		return -1;
	if (core.server.mode != MODE_SERVE || !LIST_EMPTY(&askers))
		return error_set(err, ERR_CONFLICT,
				 "the server is a private one, or is restarting already");
	if (monitor_ask((struct msg){ .type = MSG_RESTART }, on_restart_answer, &askers, err) < 0)
		return -1;
	audit_by_admin("restart", &request->caller);
	return request_keep_open(request, REQUEST_PENDING, &askers);
}
