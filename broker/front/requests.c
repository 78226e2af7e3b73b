/*
 * Runs in the broker, and distrusts the supervisor. A request that policy refuses gets an ERROR.
 * A message that no honest supervisor would send closes the channel.
 */
#include "broker/front/requests.h"

#include "broker/broker.h"
#include "broker/sandbox/departed.h"
#include "broker/sandbox/relay.h"

enum client_state {
	FREE = 1,
	CREATING = 2,
	REMOVING = 4,
	RELAYING = 8,
	WAITING = 16 /* for a sandbox that it shares to be ready, or to be gone */
};

/* One of the supervisor's calls, by its id. */
static struct client {
	struct sandbox *sandbox;
	struct call *call;        /* while RELAYING */
	enum client_state state;  /* 0 until first used */
	char made[ID_LENGTH + 1]; /* while FREE: the sandbox that its last call created */
} clients[BROKER_CALLS_MAX];

/* An error from one of these is the caller's answer. */
typedef int request_handler(const struct tenant *tenant, const struct msg *msg, struct error *err);

static request_handler on_auth, on_create, on_list, on_remove, on_work, on_tools, on_open;

static const struct rule {
	unsigned states;
	request_handler *open; /* NULL for a message within a call */
} rules[MSG_COUNT] = {
	[MSG_AUTH] = { FREE, on_auth },
	[MSG_CREATE] = { FREE, on_create },
	[MSG_LIST] = { FREE, on_list },
	[MSG_REMOVE] = { FREE, on_remove },
	[MSG_EXEC] = { FREE, on_work },
	[MSG_FILE] = { FREE, on_work },
	[MSG_TOOLS] = { FREE, on_tools },
	[MSG_OPEN] = { FREE, on_open },
	/* Any of these may cross the call's ending on the wire, hence FREE. */
	[MSG_DATA] = { FREE | RELAYING, NULL },
	[MSG_END_INPUT] = { FREE | RELAYING, NULL },
	[MSG_CREDIT] = { FREE | RELAYING, NULL },
	[MSG_SIGNAL] = { FREE | RELAYING, NULL },
	[MSG_CANCEL] = { FREE | RELAYING | CREATING | REMOVING | WAITING, NULL },
};

void requests_answer(int client, struct msg msg)
{
	if (client == NO_CLIENT)
		return;
	msg.id = (uint64_t)client;
	link_send(broker.supervisor, &msg);
	if (!msg_ends_call(msg.type))
		return;

	struct client ended = { .state = FREE };

	if (clients[client].state == CREATING)
		memcpy(ended.made, clients[client].sandbox->plan.id, sizeof(ended.made));
	clients[client] = ended;
}

void requests_fail(int client, const struct error *err)
{
	requests_answer(client, msg_of_error(0, err));
}

void requests_answer_waiters(const struct sandbox *sandbox, struct msg msg)
{
	for (int id = 0; id < (int)COUNT(clients); id++)
		if (clients[id].state == WAITING && clients[id].sandbox == sandbox)
			requests_answer(id, msg);
}

static int on_auth(const struct tenant *tenant, const struct msg *msg, struct error *err UNUSED)
{
	uint64_t index = (uint64_t)(tenant - broker.policy.tenants);

	requests_answer((int)msg->id, (struct msg){ .type = MSG_TENANT, .tenant = index });
	return 0;
}

static int on_create(const struct tenant *tenant, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = sandbox_create(tenant, &msg->create, (int)msg->id, err);

	if (!sandbox)
		return -1;
	clients[msg->id] = (struct client){ .state = CREATING, .sandbox = sandbox };
	return 0;
}

static int on_list(const struct tenant *tenant, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox;

	if (*msg->sandbox) {
		if (!(sandbox = sandbox_find(tenant, msg->sandbox, err)))
			return -1;
		requests_answer((int)msg->id, sandbox_describe(sandbox));
	} else {
		TAILQ_FOREACH(sandbox, &sandboxes, entry)
			if (sandbox_is_visible(sandbox, tenant))
				requests_answer((int)msg->id, sandbox_describe(sandbox));
	}
	requests_answer((int)msg->id, (struct msg){ .type = MSG_DONE });
	return 0;
}

static int on_remove(const struct tenant *tenant, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = sandbox_find(tenant, msg->sandbox, err);
	struct error cause;

	if (!sandbox)
		return -1;
	error_set(&cause, ERR_CONFLICT, "the sandbox was removed");
	sandbox->remover = (int)msg->id;
	sandbox_end(sandbox, &cause);
	clients[msg->id] = (struct client){ .state = REMOVING, .sandbox = sandbox };
	return 0;
}

static int on_work(const struct tenant *tenant, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox = sandbox_find(tenant, msg->sandbox, err);
	struct call *call = sandbox ? relay_open(sandbox, msg, err) : NULL;

	if (!call)
		return -1;
	clients[msg->id] = (struct client){ sandbox, call, RELAYING };
	return 0;
}

static int on_tools(const struct tenant *tenant, const struct msg *msg, struct error *err)
{
	const char *languages[LANGUAGES_MAX];
	struct place place;

	if (tools_decide_place(&broker.policy, tenant, msg->sandbox, msg->runtime, &place, err) < 0)
		return -1;

	const struct sandbox *sandbox = sandbox_find(tenant, place.name, err);
	const struct departure *last = departed_find(tenant, place.name);
	const struct profile *profile = sandbox ? sandbox->plan.grant.profile : policy_profile(&broker.policy, last ? last->profile : "") ?: place.profile;
	struct offer offer = { .sandbox = place.name,
			       .profile = profile->name,
			       .tools = profile->tools,
			       .languages = { languages, 0 },
			       .max_timeout_ms = profile->max_timeout_ms,
			       .max_output = MIN(profile->max_output, profile->max_stream),
			       .is_attached = place.runtime.target || profile->target };

	/* run_code needs a fresh sandbox, which someone else's place cannot give. */
	for (; !offer.is_attached && offer.languages.count < profile->languages.count;
	     offer.languages.count++)
		languages[offer.languages.count] =
			profile->languages.items[offer.languages.count].name;
	requests_answer((int)msg->id, (struct msg){ .type = MSG_OFFER, .offer = offer });
	return 0;
}

static int on_open(const struct tenant *tenant, const struct msg *msg, struct error *err)
{
	struct sandbox *sandbox;
	struct place place;

	if (tools_decide_place(&broker.policy, tenant, msg->sandbox, msg->runtime, &place, err) <
		    0 ||
	    !(sandbox = sandbox_find(tenant, place.name, err)
				?: sandbox_create_for_tools(tenant, &place, err)))
		return -1;
	if (sandbox->state == SANDBOX_READY)
		requests_answer((int)msg->id, (struct msg){ .type = MSG_DONE });
	else
		clients[msg->id] = (struct client){ .state = WAITING, .sandbox = sandbox };
	return 0;
}

static void cancel_creation(struct sandbox *sandbox)
{
	struct error cause;

	error_set(&cause, ERR_CONFLICT, "the caller went away");
	sandbox_end(sandbox, &cause);
}

/* The supervisor had stopped listening when the answer came, so nobody knows of this sandbox. */
static void cancel_late(const char *id)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (streq(sandbox->plan.id, id))
			cancel_creation(sandbox);
}

static void open_call(const struct rule *rule, const struct msg *msg)
{
	struct error refusal;
	const struct tenant *tenant = decide_tenant(&broker.policy, msg->key, &refusal);

	if (!tenant || rule->open(tenant, msg, &refusal) < 0)
		requests_fail((int)msg->id, &refusal);
}

int requests_receive(void *owner UNUSED, const struct msg *msg, struct error *err)
{
	const struct rule *rule = &rules[msg->type];
	struct client *client = &clients[msg->id];

	if (!(rule->states & (client->state ?: FREE)))
		return error_set(err, ERR_INVALID, "it sent %s out of turn", msg_name(msg->type));
	if (rule->open)
		open_call(rule, msg);
	else if (client->state == RELAYING)
		return relay_from_client(client->sandbox, client->call, msg, err);
	else if (client->state == CREATING)
		cancel_creation(client->sandbox);
	else if (client->state == WAITING)
		requests_answer((int)msg->id, (struct msg){ .type = MSG_DONE });
	else if (msg->type == MSG_CANCEL)
		cancel_late(client->made);
	return 0;
}

void requests_forget_all(void)
{
	struct sandbox *sandbox;

	for (struct client *client = clients; client < clients + COUNT(clients); client++) {
		if (client->state == RELAYING)
			relay_abandon(client->sandbox, client->call);
		else if (client->state == CREATING)
			cancel_creation(client->sandbox);
		else if (client->state == REMOVING)
			client->sandbox->remover = NO_CLIENT;
		*client = (struct client){ .state = FREE };
	}
	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox->is_one_shot)
			cancel_creation(sandbox);
}
