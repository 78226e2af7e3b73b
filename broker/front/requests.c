/*
 * Runs in the broker, and distrusts the supervisor. A request that policy refuses gets an ERROR.
 * A message that no honest supervisor would send closes the channel.
 */
#include "broker/front/requests.h"

#include "broker/audit/audit.h"
#include "broker/front/handlers.h"
#include "broker/sandbox/relay.h"
#include "broker/tenant/quota.h"

/* One of the supervisor's calls, by its id. */
static struct client {
	struct sandbox *sandbox;
	struct call *call;
	struct caller caller;
	enum client_state state;  /* 0 until first used */
	char made[ID_LENGTH + 1]; /* while free: the sandbox that its last call created */
} clients[BROKER_CALLS_MAX];

/* One past the highest id yet used. */
static int client_count;

enum trait {
	FOR_TOKENS = 1, /* its handler keeps a token to its sandbox */
	NEW_WORK = 2    /* refused while draining, and beyond max_audit */
};

#define IN_CALL (CLIENT_FREE | CLIENT_RELAYING)

static const struct rule {
	unsigned states, traits;
	request_handler *open; /* NULL for a message within a call */
} rules[MSG_COUNT] = {
	[MSG_AUTH] = { CLIENT_FREE, FOR_TOKENS, handle_auth },
	[MSG_CREATE] = { CLIENT_FREE, NEW_WORK, handle_create },
	[MSG_LIST] = { CLIENT_FREE, FOR_TOKENS, handle_list },
	[MSG_REMOVE] = { CLIENT_FREE, 0, handle_remove },
	[MSG_EXEC] = { CLIENT_FREE, FOR_TOKENS | NEW_WORK, handle_work },
	[MSG_FILE] = { CLIENT_FREE, FOR_TOKENS | NEW_WORK, handle_work },
	[MSG_TOOLS] = { CLIENT_FREE, FOR_TOKENS, handle_tools },
	[MSG_OPEN] = { CLIENT_FREE, FOR_TOKENS | NEW_WORK, handle_open },
	[MSG_WAKE] = { CLIENT_FREE, FOR_TOKENS | NEW_WORK, handle_wake },
	[MSG_RENEW] = { CLIENT_FREE, NEW_WORK, handle_renew },
	[MSG_MINT] = { CLIENT_FREE, NEW_WORK, handle_mint },
	[MSG_STATUS] = { CLIENT_FREE, 0, handle_status },
	[MSG_SWEEP] = { CLIENT_FREE, 0, handle_sweep },
	[MSG_PORTS] = { CLIENT_FREE, 0, handle_ports },
	/* Any of these may cross the call's ending on the wire, and so find it free. */
	[MSG_DATA] = { IN_CALL },
	[MSG_END_INPUT] = { IN_CALL },
	[MSG_CREDIT] = { IN_CALL },
	[MSG_SIGNAL] = { IN_CALL },
	[MSG_RESIZE] = { IN_CALL },
	[MSG_CANCEL] = { IN_CALL | CLIENT_CREATING | CLIENT_REMOVING | CLIENT_WAITING },
};

void requests_keep_open(int client, enum client_state state, struct sandbox *sandbox,
			struct call *call)
{
	clients[client].state = state;
	clients[client].sandbox = sandbox;
	clients[client].call = call;
	/* It holds a connection as a job does, and nothing else bounds how many do. */
	if (state == CLIENT_WAITING)
		account_count(clients[client].caller.account, COUNTER_JOBS, 1);
}

const struct caller *requests_caller(int client)
{
	return &clients[client].caller;
}

void requests_answer(int client, struct msg msg)
{
	if (client == NO_CLIENT)
		return;
	msg.id = (uint64_t)client;
	link_send(broker.supervisor, &msg);
	if (!msg_ends_call(msg.type))
		return;

	struct client ended = { .state = CLIENT_FREE };

	if (clients[client].state == CLIENT_CREATING)
		memcpy(ended.made, clients[client].sandbox->plan.id, sizeof(ended.made));
	if (clients[client].state == CLIENT_WAITING)
		account_count(clients[client].caller.account, COUNTER_JOBS, -1);
	clients[client] = ended;
}

void requests_fail(int client, const struct error *err)
{
	requests_answer(client, msg_of_error(0, err));
}

void requests_answer_waiters(const struct sandbox *sandbox, struct msg msg)
{
	for (int id = 0; id < client_count; id++)
		if (clients[id].state == CLIENT_WAITING && clients[id].sandbox == sandbox)
			requests_answer(id, msg);
}

static struct error caller_went_away(void)
{
	return (struct error){ .code = ERR_CONFLICT, .message = "the caller went away" };
}

/* Ends the call now, and whatever was being done for it alone. */
static void drop(int id, struct error cause, enum cancel_cause kind)
{
	const struct client *client = &clients[id];

	if (client->state == CLIENT_CREATING) {
		sandbox_end(client->sandbox, &cause);
		return;
	}
	if (client->state == CLIENT_RELAYING)
		relay_abandon(client->sandbox, client->call, kind);
	else if (client->state == CLIENT_REMOVING)
		client->sandbox->remover = NO_CLIENT;
	requests_fail(id, &cause);
}

/* The supervisor had stopped listening when the answer came, so nobody knows of this sandbox. */
static void cancel_late(const char *id)
{
	const struct error cause = caller_went_away();
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (streq(sandbox->plan.id, id))
			sandbox_end(sandbox, &cause);
}

static int check_traits(unsigned traits, const struct caller *caller, struct error *err)
{
	if (caller_has_token(caller) && !(traits & FOR_TOKENS))
		return error_set(
			err, ERR_DENIED,
			"a token is only for jobs and files in its sandbox; this needs a key");
	if (!(traits & NEW_WORK))
		return 0;
	return broker.is_draining ? broker_refuse_as_stopping(err)
				  : quota_check_audit(caller->account, err);
}

/* A tool's caller tries first and makes the sandbox after, so this is a step and no refusal. */
static bool is_tools_first_try(const struct msg *msg, const struct error *err)
{
	return msg->type == MSG_EXEC && msg->job.tool != TOOL_NONE &&
	       (err->code == ERR_NOT_FOUND || err->code == ERR_CONFLICT);
}

static void open_call(const struct rule *rule, const struct msg *msg)
{
	int id = (int)msg->id;
	struct caller caller;
	struct error refusal;

	client_count = MAX(client_count, id + 1);
	if (caller_identify(msg->key, &caller, &refusal) == 0 &&
	    check_traits(rule->traits, &caller, &refusal) == 0) {
		clients[id] = (struct client){ .state = CLIENT_FREE, .caller = caller };
		if (rule->open(&caller, msg, &refusal) == 0)
			return;
	}
	if (!is_tools_first_try(msg, &refusal))
		audit_refusal(&caller, msg, &refusal);
	requests_fail(id, &refusal);
}

int requests_receive(void *owner UNUSED, const struct msg *msg, struct error *err)
{
	const struct rule *rule = &rules[msg->type];
	struct client *client = &clients[msg->id];
	enum client_state state = client->state ?: CLIENT_FREE;

	if (!(rule->states & state))
		return error_set(err, ERR_INVALID, "it sent %s out of turn", msg_name(msg->type));
	if (rule->open)
		open_call(rule, msg);
	else if (state == CLIENT_RELAYING)
		return relay_from_client(client->sandbox, client->call, msg, err);
	else if (state != CLIENT_FREE)
		drop((int)msg->id, caller_went_away(), CANCEL_DISCONNECT);
	else if (msg->type == MSG_CANCEL)
		cancel_late(client->made);
	return 0;
}

void requests_drop_revoked(void)
{
	for (int id = 0; id < client_count; id++)
		if (clients[id].state > CLIENT_FREE && !caller_is_still_known(&clients[id].caller))
			drop(id,
			     (struct error){ .code = ERR_UNAUTHENTICATED,
					     .message = "your access has been revoked" },
			     CANCEL_REVOCATION);
}

void requests_forget_all(void)
{
	const struct error cause = caller_went_away();
	struct sandbox *sandbox;

	for (int id = 0; id < client_count; id++) {
		if (clients[id].state > CLIENT_FREE)
			drop(id, cause, CANCEL_SUPERVISOR_EXIT);
		*clients[id].made = '\0';
	}
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox->is_one_shot)
			sandbox_end(sandbox, &cause);
}
