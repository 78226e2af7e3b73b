#include "broker/front/handlers.h"

#include "broker/audit/audit.h"
#include "broker/front/requests.h"
#include "broker/host.h"
#include "broker/net/ports.h"
#include "broker/policy/storage.h"
#include "broker/sandbox/departed.h"
#include "broker/sandbox/relay.h"
#include "broker/sandbox/spare.h"
#include "broker/sandbox/sweep.h"
#include "broker/tenant/quota.h"
#include "broker/workspace/keeping.h"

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

int handle_create(const struct caller *caller, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = spare_await(caller->account, &msg->create);

	if (sandbox)
		return keep_open(msg, CLIENT_WAITING, sandbox);
	if (!(sandbox = sandbox_create(caller, &msg->create, (int)msg->id, err)))
		return -1;
	keep_open(msg, CLIENT_CREATING, sandbox);
	if (sandbox->was_ready)
		sandbox_announce(sandbox);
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
			    streq(sandbox->plan.id, wanted))
				return sandbox;
	return sandbox_find(caller, wanted, err);
}

/* Likewise, among the stopped. */
static struct workspace *find_stopped(const struct caller *caller, const char *wanted)
{
	struct workspace *workspace = NULL;

	if (caller_is_admin(caller))
		TAILQ_FOREACH(workspace, &workspaces, entry)
			if (streq(workspace->id, wanted))
				break;
	workspace = workspace ?: workspace_find(caller, wanted);
	return workspace && !workspace->sandbox ? workspace : NULL;
}

int handle_list(const struct caller *caller, const struct msg *msg, struct error *err)
{
	const struct workspace *workspace = find_stopped(caller, msg->sandbox);
	struct sandbox *sandbox;

	if (workspace) {
		answer(msg, workspace_describe(workspace));
		return answer_done(msg);
	}
	if (*msg->sandbox) {
		if (!(sandbox = find_to_manage(caller, msg->sandbox, err)))
			return -1;
		answer(msg, sandbox_describe(sandbox));
		return answer_done(msg);
	}
	if (msg->wants_all && require_admin(caller, err) < 0)
		return -1;
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (msg->wants_all ? is_any_tenants(sandbox) : sandbox_is_visible(sandbox, caller))
			answer(msg, sandbox_describe(sandbox));
	TAILQ_FOREACH(workspace, &workspaces, entry)
		if (!workspace->sandbox &&
		    (msg->wants_all || workspace_is_visible(workspace, caller)))
			answer(msg, workspace_describe(workspace));
	return answer_done(msg);
}

/* The earliest of a workspace's sandboxes to remain is the one that can have its image. */
static int await_release(const struct caller *caller, const struct msg *msg, const char *id,
			 struct error *err)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (streq(sandbox->plan.id, id))
			break;
	if (!sandbox)
		return answer_done(msg);
	if (sandbox->remover != NO_CLIENT)
		return quota_check_job(caller->account, err) < 0
			       ? -1
			       : keep_open(msg, CLIENT_WAITING, sandbox);
	sandbox->remover = (int)msg->id;
	return keep_open(msg, CLIENT_REMOVING, sandbox);
}

static int handle_stop(const struct caller *caller, const struct msg *msg, struct error *err)
{
	const struct workspace *stopped = find_stopped(caller, msg->sandbox);

	if (stopped)
		return await_release(caller, msg, stopped->id, err);

	struct sandbox *sandbox = find_to_manage(caller, msg->sandbox, err);
	struct error cause;

	if (!sandbox)
		return -1;
	if (!sandbox->workspace)
		return error_set(err, ERR_CONFLICT,
				 "stopping \"%s\" would lose its files: its workspace is not kept, "
				 "since %s",
				 msg->sandbox,
				 *sandbox->name && !sandbox->is_one_shot
					 ? "it was not made under a profile with `teardown: stop`"
					 : "only a named sandbox's can be");
	audit_stop(caller, sandbox);
	error_set(&cause, ERR_CONFLICT, "the sandbox was stopped%s",
		  sandbox->account == caller->account ? "" : " by an administrator");
	sandbox_end(sandbox, &cause);
	return await_release(caller, msg, sandbox->plan.id, err);
}

int handle_remove(const struct caller *caller, const struct msg *msg, struct error *err)
{
	if (msg->removal.only_stops)
		return handle_stop(caller, msg, err);

	struct workspace *stopped = find_stopped(caller, msg->sandbox);

	if (stopped)
		return workspace_remove_stopped(stopped, caller, err) < 0 ? -1 : answer_done(msg);

	struct sandbox *sandbox = find_to_manage(caller, msg->sandbox, err);
	struct error cause;

	if (sandbox && msg->removal.only_if_stopped)
		return error_set(err, ERR_CONFLICT, "the sandbox has started again, and is left");
	if (!sandbox || (sandbox->workspace && workspace_remove(sandbox->workspace, err) < 0))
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

	if (tools_decide_place(broker.policy, caller->account->tenant, name, msg->runtime ?: "",
			       place, err) < 0)
		return -1;
	if (!caller_has_token(caller) || workspace_find(caller, place->name))
		return 0;
	return sandbox_find(caller, place->name, err) ? 0 : -1;
}

/* Puts the offer into the reply, and sends it. */
static int answer_with_offer(const struct caller *caller, const struct msg *msg, struct msg reply,
			     struct error *err)
{
	const char *languages[LANGUAGES_MAX];
	struct place place;

	if (decide_place(caller, msg, &place, err) < 0)
		return -1;

	const struct sandbox *sandbox = sandbox_look_up(caller, place.name);
	const struct departure *last = sandbox ? NULL : departed_find(caller->account, place.name);
	const struct workspace *stopped = sandbox ? NULL : workspace_find(caller, place.name);
	const char *last_profile = stopped ? stopped->record.profile : last ? last->profile : "";
	const struct profile *profile = place.profile;

	if (sandbox)
		profile = sandbox_rules(sandbox);
	else if (strings_contain(caller->account->tenant->profiles, last_profile))
		profile = policy_profile(broker.policy, last_profile);

	struct offer offer = { .sandbox = place.name,
			       .profile = profile->name,
			       .tools = profile->tools,
			       .languages = { languages, 0 },
			       .max_timeout_ms = profile->max_timeout_ms,
			       .max_output = MIN(profile->max_output, profile->max_stream),
			       .is_attached = place.runtime.target || profile->target };

	/* A sandbox keeps the place and the waivers that it began with, whatever a reload says. */
	uint64_t waived = profile->allow_unenforced | (sandbox ? sandbox->plan.config.waived : 0);

	offer.is_attached |= sandbox && backend_is_attached(sandbox->plan.config.backend);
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
		offer.host_boot_id = host_boot_id();
	} else {
		offer.tools &= ~TOOLS_FOR_DOCKER;
	}
	reply.offer = offer;
	return answer(msg, reply);
}

static bool needs_waking(const struct workspace *workspace)
{
	return workspace && (!workspace->sandbox || workspace->sandbox->state != SANDBOX_READY);
}

int handle_auth(const struct caller *caller, const struct msg *msg, struct error *err)
{
	const struct msg reply = { .type = MSG_TENANT,
				   .tenant = caller->account->number,
				   .has_stopped =
					   msg->auth.enters &&
					   needs_waking(workspace_find(caller, msg->sandbox)),
				   .sandbox = caller->credential.sandbox };

	account_count(caller->account, COUNTER_REQUESTS, 1);
	if (!msg->auth.is_free && quota_take_request(caller->account, err) < 0)
		return -1;
	if (msg->auth.wants_offer && answer_with_offer(caller, msg, reply, err) == 0)
		return 0;
	return answer(msg, reply);
}

int handle_tools(const struct caller *caller, const struct msg *msg, struct error *err)
{
	return answer_with_offer(caller, msg, (struct msg){ .type = MSG_OFFER }, err);
}

static int check_autocreate(const struct caller *caller, const struct place *place,
			    struct error *err)
{
	if (place->profile->autocreates || sandbox_look_up(caller, place->name) ||
	    workspace_find(caller, place->name))
		return 0;
	return error_set(err, ERR_DENIED,
			 "there is no sandbox \"%s\", and profile %s has `autocreate: false`; run: "
			 "cordon create --name %s",
			 place->name, place->profile->name, place->name);
}

int handle_open(const struct caller *caller, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox;
	struct place place;

	if (decide_place(caller, msg, &place, err) < 0 ||
	    quota_check_job(caller->account, err) < 0 ||
	    check_autocreate(caller, &place, err) < 0 ||
	    !(sandbox = sandbox_find(caller, place.name, err)
				?: sandbox_create_for_tools(caller, &place, err)))
		return -1;
	return sandbox->state == SANDBOX_READY ? answer_done(msg)
					       : keep_open(msg, CLIENT_WAITING, sandbox);
}

int handle_wake(const struct caller *caller, const struct msg *msg, struct error *err)
{
	const struct workspace *workspace = workspace_find(caller, msg->sandbox);
	struct sandbox *sandbox;

	if (!needs_waking(workspace))
		return sandbox_find(caller, msg->sandbox, err) ? answer_done(msg) : -1;
	if (quota_check_job(caller->account, err) < 0 ||
	    !(sandbox = workspace->sandbox ?: keeping_resume(caller, workspace, err)))
		return -1;
	return keep_open(msg, CLIENT_WAITING, sandbox);
}

int handle_renew(const struct caller *caller, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = sandbox_find(caller, msg->sandbox, err);

	if (!sandbox)
		return -1;

	uint64_t age_ms = now_ms() - sandbox->created_ms, lifetime_ms;

	if (decide_renewal(&sandbox->plan.config, age_ms, msg->ttl_ms, &lifetime_ms, err) < 0 ||
	    audit_grant("renew", caller, sandbox, lifetime_ms - MIN(age_ms, lifetime_ms), err) < 0)
		return -1;
	sandbox->plan.config.lifetime_ms = lifetime_ms;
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

static void answer_port(const struct msg *request, const struct port *port)
{
	struct address bound = { .size = sizeof(bound.v6) };

	getsockname(port->fd, &bound.any, &bound.size);

	const struct ip ip = ip_of_address(&bound.any);

	answer(request, (struct msg){ .type = MSG_PORT,
				      .port = { .port = port->inside,
						.host_port = port->outside,
						.is_udp = port->is_udp,
						.host = ip_format(&ip).text } });
}

int handle_ports(const struct caller *caller, const struct msg *msg, struct error *err)
{
	const struct workspace *workspace = workspace_find(caller, msg->sandbox);
	bool is_stopped = workspace && !workspace->sandbox;
	bool only_lists = msg->port.op == PORTS_LIST;

	if (only_lists && find_stopped(caller, msg->sandbox))
		return answer_done(msg);
	if (is_stopped && msg->port.op == PORTS_WITHDRAW)
		return error_set(err, ERR_NOT_FOUND,
				 "that port is not published: a stopped sandbox has none");

	struct sandbox *sandbox =
		(only_lists ? find_to_manage : sandbox_find)(caller, msg->sandbox, err);
	const struct port *port;

	if (!sandbox ||
	    (msg->port.op == PORTS_WITHDRAW && ports_withdraw(sandbox, caller, msg, err) < 0))
		return -1;
	if (msg->port.op == PORTS_PUBLISH) {
		if (quota_check_audit(caller->account, err) < 0 ||
		    !(port = ports_publish(sandbox, caller, msg, err)))
			return -1;
		answer_port(msg, port);
	}
	if (only_lists && sandbox->network)
		LIST_FOREACH(port, &sandbox->network->ports, entry)
			answer_port(msg, port);
	return answer_done(msg);
}

static void report(const struct msg *request, struct account *account, size_t counter_count)
{
	for (size_t which = 0; which < counter_count; which++)
		answer(request,
		       (struct msg){ .type = MSG_COUNTER,
				     .counter = { account->name, which, quota_use(account, which),
						  quota_limit(account, which) } });
}

/* The host's counters would tell a tenant what the others are doing. */
int handle_status(const struct caller *caller, const struct msg *msg, struct error *err)
{
	if (msg->wants_all && require_admin(caller, err) < 0)
		return -1;
	if (caller_is_admin(caller))
		report(msg, &host_account, COUNTER_COUNT);
	for (size_t i = 0; account_at(i); i++)
		if (account_at(i) == caller->account || (msg->wants_all && account_at(i)->tenant))
			report(msg, account_at(i), COUNTER_RESTARTS);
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
