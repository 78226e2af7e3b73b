/*
 * Runs in the core, and distrusts the supervisor. A request that policy refuses gets an ERROR.
 * A message that no honest supervisor would send closes the channel.
 */
#include "broker/core/requests/dispatch.h"

#include "broker/core/accounts/quota.h"
#include "broker/core/accounts/users.h"
#include "broker/core/audit/refusals.h"
#include "broker/core/requests/handlers.h"
#include "broker/core/requests/health.h"
#include "broker/core/sandbox/lifecycle.h"
#include "broker/core/sandbox/relay.h"

enum trait {
	FOR_TOKENS = 1, /* its handler keeps a token to its sandbox */
	NEW_WORK = 2    /* refused while draining, and beyond max_audit */
};

#define IN_CALL (REQUEST_FREE | REQUEST_RELAYING)

static const struct rule {
	unsigned states, traits;
	request_handler *open; /* NULL for a message within a call */
} rules[MSG_COUNT] = {
	[MSG_AUTH] = { REQUEST_FREE, FOR_TOKENS, handle_auth },
	[MSG_CREATE] = { REQUEST_FREE, NEW_WORK, handle_create },
	[MSG_LIST] = { REQUEST_FREE, FOR_TOKENS, handle_list },
	[MSG_REMOVE] = { REQUEST_FREE, 0, handle_remove },
	[MSG_EXEC] = { REQUEST_FREE, FOR_TOKENS | NEW_WORK, handle_work },
	[MSG_FILE] = { REQUEST_FREE, FOR_TOKENS | NEW_WORK, handle_work },
	[MSG_TOOLS] = { REQUEST_FREE, FOR_TOKENS, handle_tools },
	[MSG_OPEN] = { REQUEST_FREE, FOR_TOKENS | NEW_WORK, handle_open },
	[MSG_WAKE] = { REQUEST_FREE, FOR_TOKENS | NEW_WORK, handle_wake },
	[MSG_RENEW] = { REQUEST_FREE, NEW_WORK, handle_renew },
	[MSG_MINT] = { REQUEST_FREE, NEW_WORK, handle_mint },
	[MSG_STATUS] = { REQUEST_FREE, 0, handle_status },
	[MSG_SWEEP] = { REQUEST_FREE, 0, handle_sweep },
	[MSG_PORTS] = { REQUEST_FREE, 0, handle_ports },
	[MSG_FORK] = { REQUEST_FREE, NEW_WORK, handle_fork },
	[MSG_TAKE_SNAPSHOT] = { REQUEST_FREE, NEW_WORK, handle_take_snapshot },
	[MSG_LIST_SNAPSHOTS] = { REQUEST_FREE, 0, handle_list_snapshots },
	[MSG_DELETE_SNAPSHOT] = { REQUEST_FREE, 0, handle_delete_snapshot },
	[MSG_REREAD] = { REQUEST_FREE, 0, handle_reload },
	[MSG_RESTART] = { REQUEST_FREE, NEW_WORK, handle_restart },
	[MSG_HEALTH] = { REQUEST_FREE },
	/* These have no key, since they go on with what an earlier supervisor began. */
	[MSG_ADOPT] = { REQUEST_FREE },
	[MSG_RELEASE] = { ~0U },
	/* Any of these may cross the call's ending on the wire, and so find it free. */
	[MSG_DATA] = { IN_CALL },
	[MSG_END_INPUT] = { IN_CALL },
	[MSG_CREDIT] = { IN_CALL },
	[MSG_SIGNAL] = { IN_CALL },
	[MSG_RESIZE] = { IN_CALL },
	[MSG_CANCEL] = { IN_CALL | REQUEST_CREATING | REQUEST_PENDING | REQUEST_WAITING },
};

static const struct error caller_went_away = { ERR_CONFLICT, .message = "the caller went away" };

/* Ends the call now, and whatever was being done for it alone. */
static void drop(struct request *request, const struct error *cause, enum cancel_cause kind)
{
	struct call *call = request->state == REQUEST_RELAYING ? request->call : NULL;
	struct sandbox *sandbox;

	if (request->state == REQUEST_CREATING) {
		TAILQ_FOREACH(sandbox, &sandboxes, entry)
			if (LIST_FIRST(&sandbox->creator) == &request->waiter)
				sandbox_end(sandbox, cause);
		return;
	}
	request_fail(request, cause);
	if (call)
		(kind == CANCEL_REVOCATION ? relay_abandon : relay_lose_client)(call, kind);
}

/* The supervisor had stopped listening when the answer came, so nobody knows of this sandbox. */
static void cancel_late(const char *id)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (streq(sandbox->id, id))
			sandbox_end(sandbox, &caller_went_away);
}

static int check_traits(unsigned traits, const struct caller *caller, struct error *err)
{
	if (caller_has_token(caller) && !(traits & FOR_TOKENS))
		return error_set(
			err, ERR_DENIED,
			"a token is only for jobs and files in its sandbox; this needs a key");
	if (!(traits & NEW_WORK))
		return 0;
	return core.is_draining ? core_refuse_as_stopping(err)
				: quota_check_audit(caller->account, err);
}

/* A preview's token opens one port and nothing else, and nothing else opens a preview. */
static bool fits_preview(const struct msg *msg, const struct credential *token)
{
	uint64_t port = msg->type == MSG_AUTH                  ? msg->preview_port
			: msg->type == MSG_EXEC && token->port ? msg->job.port
							       : 0;

	return port == token->port && (!port || streq(msg->sandbox, token->sandbox));
}

static int check_caller(const struct msg *msg, struct caller *caller, struct error *err)
{
	bool is_auth = msg->type == MSG_AUTH;
	int result = caller_identify(msg->key, caller, err);

	if ((result == 0 || !after_prefix(msg->key, TOKEN_PREFIX)) &&
	    !fits_preview(msg, &caller->credential))
		return error_set(
			err, ERR_UNAUTHENTICATED, "%s",
			caller->credential.port
				? "the token is only for another address, which is its preview's"
				: "that is not a preview's token");
	/* So the service manager can reload, whoever the policy's tenants are. */
	if ((is_auth ? msg->auth.is_for_reload : msg->type == MSG_REREAD) &&
	    caller_owns_server(caller))
		return 0;
	if (result == 0 && caller->account->tenant->is_metrics_only &&
	    !(is_auth ? msg->auth.is_for_metrics : msg->type == MSG_STATUS))
		return error_set(err, ERR_DENIED, "this tenant may only read /metrics");
	return result;
}

/* A tool's caller tries first and makes the sandbox after, so this is a step and no refusal. */
static bool is_tools_first_try(const struct msg *msg, const struct error *err)
{
	return msg->type == MSG_EXEC && msg->job.tool != TOOL_NONE &&
	       (err->code == ERR_NOT_FOUND || err->code == ERR_CONFLICT);
}

/* Answers a refusal itself. */
static int open_call(struct request *request, const struct msg *msg, struct error *refusal)
{
	const struct rule *rule = &rules[msg->type];
	struct caller caller;
	int result = check_caller(msg, &caller, refusal);

	request_begin(msg->id, &caller);
	/* With no line, since the core leaves as soon as the log has caught up. */
	if (core.is_leaving) {
		request_fail(request, &(struct error){ ERR_UNAVAILABLE, .retry_after_s = 1,
						       .message = "the server is restarting" });
		return 0;
	}
	if (result == 0 && check_traits(rule->traits, &caller, refusal) == 0 &&
	    rule->open(request, msg, refusal) == 0)
		return 0;
	if (!is_tools_first_try(msg, refusal))
		audit_refusal(&caller, msg, refusal);
	request_fail(request, refusal);
	return 0;
}

static void on_user_known(struct waiter *waiter, struct msg msg)
{
	struct request *request = (struct request *)waiter;

	if (msg.type == MSG_ERROR) {
		audit_refusal(&request->caller, request->copy,
			      (struct error[]){ error_of_msg(&msg) });
		request_answer(request, msg);
	} else {
		request_go_on(request, (struct store_outcome){ 0 });
	}
}

/* Every client's request starts with AUTH, so only that waits for a user to be looked up. */
static bool awaits_user(const struct msg *msg)
{
	struct caller caller;
	struct error err;
	const struct tenant *tenant = msg->type == MSG_AUTH && after_prefix(msg->key, TOKEN_PREFIX)
					      ? caller_find_tenant(msg->key, &caller, &err)
					      : NULL;

	if (!tenant || !tenant->is_per_user)
		return false;

	struct request *request = request_begin(msg->id, &caller);

	request->waiter.answer = on_user_known;
	if (request_defer(request, msg, open_call, &err) < 0)
		request_fail(request, &err);
	else if (!users_await(tenant, &caller.credential, &request->waiter))
		request_go_on(request, (struct store_outcome){ 0 });
	return true;
}

static void adopt(const struct msg *msg)
{
	struct request *request =
		request_begin(msg->id, &(struct caller){ .account = &host_account });
	struct call *call = request->call = relay_adopt(msg, &request->waiter);

	if (!call) {
		request_fail(
			request,
			&(struct error){
				ERR_NOT_FOUND,
				.message =
					"its sandbox ended while the server was being restarted" });
		return;
	}
	request->state = REQUEST_RELAYING;
	account_hold(&request->caller.account, call->sandbox->account);
	if (call->starter < call->sandbox->starter_count)
		request->caller.credential.identity = call->sandbox->starters[call->starter];
}

int dispatch_receive(void *owner UNUSED, const struct msg *msg, struct error *err)
{
	const struct rule *rule = &rules[msg->type];
	struct request *request = &requests[msg->id];
	enum request_state state = request->state ?: REQUEST_FREE;

	if (!(rule->states & state))
		return error_set(err, ERR_INVALID, "it sent %s out of turn", msg_name(msg->type));
	if (msg->type == MSG_RELEASE)
		relay_release(msg);
	else if (msg->type == MSG_ADOPT)
		adopt(msg);
	else if (msg->type == MSG_HEALTH)
		health_take(msg);
	else if (rule->open)
		return awaits_user(msg) ? 0 : open_call(request, msg, err);
	else if (state == REQUEST_RELAYING)
		return relay_from_client(request->call, msg, err);
	else if (state != REQUEST_FREE)
		drop(request, &caller_went_away, CANCEL_DISCONNECT);
	else if (msg->type == MSG_CANCEL)
		cancel_late(request->made);
	return 0;
}

void dispatch_drop_revoked(void)
{
	static const struct error revoked = { ERR_UNAUTHENTICATED,
					      .message = "your access has been revoked" };

	for (struct request *request = requests; request < requests + request_count; request++)
		if (request->state > REQUEST_FREE && request->caller.account != &host_account &&
		    !caller_is_still_known(&request->caller))
			drop(request, &revoked, CANCEL_REVOCATION);
}

void dispatch_forget_all(enum cancel_cause cause)
{
	struct sandbox *sandbox;

	for (struct request *request = requests; request < requests + request_count; request++) {
		if (request->state > REQUEST_FREE)
			drop(request, &caller_went_away, cause);
		*request->made = '\0';
	}
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox->is_one_shot && !relay_has_background_job(sandbox))
			sandbox_end(sandbox, &caller_went_away);
}
