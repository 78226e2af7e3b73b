#include "broker/core/net/dial.h"

#include "broker/core/net/events.h"
#include "broker/core/net/proxies.h"

/* A resolver's work is outside the sandbox's limits. */
#define LOOKUP_INTERVAL_MS 20
#define LOOKUP_BURST_MS (2 * SECOND_MS)
#define LOOKUP_TIMEOUT_MS (20 * SECOND_MS)

/* The proxy has shorter ones for each address, but may have to look up another proxy first. */
#define CONNECT_TIMEOUT_MS (2 * MINUTE_MS)

/* For room in the sandbox's share of max_audit. */
#define AUDIT_TIMEOUT_MS (10 * SECOND_MS)

struct dial {
	int id;                /* with the proxy; -1 while it waits for its turn */
	bool awaits_addresses; /* from a lookup that is in the log */
	bool is_connecting;
	uint64_t started_ms;
	struct event *timer;
	struct store_wait wait;
};

static void stop(struct end *end)
{
	struct dial *dial = end->dial;

	if (dial->awaits_addresses)
		audit_egress_unresolved(end);
	if (dial->id >= 0)
		proxy_release(dial->id);
	store_cancel(&dial->wait);
	event_release(dial->timer);
	free(dial);
	end->dial = NULL;
}

static void give_up(struct end *end, struct error err)
{
	error_prefix(&err, "cannot reach %s",
		     destination_format(end->destination.host, end->destination.port).text);
	end_close(end, &err);
}

/* `special` is the address that stood in the way, if that is what did. */
static void refuse(struct end *end, const struct ip *special, bool by_own_rules)
{
	const struct destination *wanted = &end->destination;
	const char *profile = sandbox_rules(end->sandbox)->name;
	struct error err;

	error_set(&err, ERR_DENIED, "%s ", destination_format(wanted->host, wanted->port).text);
	/* Only the log has the address, since a job is to learn nothing of the names here. */
	if (special)
		error_append(&err,
			     "has an address that is private, special or this host's, and that ");
	error_append(&err, "is not in `egress` of %s",
		     by_own_rules ? "this sandbox" : FORMAT("profile %s", profile));
	audit_egress_refused(end, special);
	end_close(end, &err);
}

/* The sandbox's own rules, before the profile's are asked. They can only take away. */
static bool may_try(const struct end *end)
{
	const struct egress *own = &end->sandbox->egress;
	const struct destination *wanted = &end->destination;

	if (!end->sandbox->attributes.has_egress)
		return true;
	if (wanted->is_literal)
		return egress_allows(own, wanted, &wanted->ip, false);
	return (end->is_unresolved ? egress_lists_name : egress_may_look_up)(own, wanted);
}

/* The first that the profile's rules allow, and the sandbox's own do not; or NULL. */
static const struct ip *find_forbidden(const struct end *end, const struct ip *found, size_t count,
				       uint64_t ours)
{
	for (size_t i = 0; end->sandbox->attributes.has_egress && i < count; i++)
		if (!egress_allows(&end->sandbox->egress, &end->destination, &found[i],
				   ours >> i & 1))
			return &found[i];
	return NULL;
}

static bool needs_lookup(const struct end *end)
{
	return !end->destination.is_literal && !end->is_unresolved;
}

/* The log has the step, if it needs a line. */
static void take_step(void *owner, struct store_outcome outcome)
{
	struct end *end = owner;
	struct dial *dial = end->dial;

	if (outcome.failure) {
		give_up(end, *outcome.failure);
		return;
	}
	dial->awaits_addresses = !dial->is_connecting && needs_lookup(end);
	timer_set(dial->timer, dial->is_connecting ? CONNECT_TIMEOUT_MS : LOOKUP_TIMEOUT_MS);
	proxy_ask(dial->id,
		  (struct msg){ dial->is_connecting ? MSG_DIAL : MSG_RESOLVE,
				.connect = { end->destination.host, end->destination.port } });
}

static size_t count_secrets(const struct end *end)
{
	const char *room[SECRETS_IN_FORCE_MAX];

	return sandbox_secret_names(end->sandbox, &end->destination, room).count;
}

static void on_proxy(void *owner, const struct msg *msg, int *fd)
{
	struct end *end = owner;
	struct dial *dial = end->dial;
	struct ip found[ADDRESSES_MAX] = { 0 };
	struct error err;

	if (msg->type == MSG_ERROR) {
		err = error_of_msg(msg);
		err.code = ERR_UNAVAILABLE;
		give_up(end, err);
		return;
	}

	size_t count = msg->resolved.addresses.size / sizeof(*found);

	memcpy(found, msg->resolved.addresses.bytes, count * sizeof(*found));
	dial->awaits_addresses = false;

	const struct ip *forbidden = find_forbidden(end, found, count, msg->resolved.ours);

	if (dial->is_connecting) {
		end->address = *found;
		end->is_ours = msg->resolved.ours;
		end->secret_count = count_secrets(end);
		stop(end);
		link_send(end->sandbox->runner,
			  &(struct msg){ .type = MSG_CONNECTED, .id = end->tunnel.id });
		end_attach(end, fd_take(fd));
	} else if (!msg->resolved.is_allowed) {
		refuse(end, count ? found : NULL, false);
	} else if (forbidden) {
		refuse(end, forbidden, true);
	} else if (audit_egress(end, found, count, &dial->wait, &err) < 0) {
		give_up(end, err);
	} else {
		dial->is_connecting = true;
		store_await(&dial->wait, take_step, end);
	}
}

static void wait_for_audit(struct end *end, const struct error *no_room)
{
	uint64_t wait_ms = no_room->retry_after_s * SECOND_MS;

	if (now_ms() + wait_ms > end->dial->started_ms + AUDIT_TIMEOUT_MS) {
		audit_egress_over_quota(end->sandbox);
		end_close(end, no_room);
	} else {
		timer_set(end->dial->timer, wait_ms);
	}
}

/* Room is checked after any wait, or a burst could pass before the first of it was counted. */
static void take_turn(struct end *end)
{
	struct dial *dial = end->dial;
	struct error err;

	if (audit_check_egress(end->sandbox, &err) < 0)
		wait_for_audit(end, &err);
	else if ((dial->id = proxy_reserve(end->sandbox, on_proxy, end, &err)) < 0)
		end_close(end, &err);
	else if (!needs_lookup(end))
		take_step(end, (struct store_outcome){ 0 });
	else if (audit_lookup(end, &dial->wait, &err) < 0)
		give_up(end, err);
	else
		store_await(&dial->wait, take_step, end);
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct end *end = context;

	if (end->dial->id < 0)
		take_turn(end);
	else
		give_up(end,
			(struct error){ ERR_UNAVAILABLE, .message = "no answer came in time" });
}

static void look_up_in_turn(struct end *end)
{
	uint64_t now = now_ms(), *due_ms = &end->sandbox->network->lookup_due_ms;

	*due_ms = MAX(*due_ms, now - MIN(now, LOOKUP_BURST_MS)) + LOOKUP_INTERVAL_MS;
	if (*due_ms <= now)
		take_turn(end);
	else
		timer_set(end->dial->timer, *due_ms - now);
}

void dial_start(struct end *end, const char *host, uint64_t port)
{
	const struct egress *egress = &sandbox_rules(end->sandbox)->egress;
	struct destination *wanted = &end->destination;
	struct error err;

	error_no_memory(&err);
	end->stop_dial = stop;
	if (destination_parse(host, port, wanted, &err) == 0 && end_admit(end, &err) == 0 &&
	    (end->dial = malloc(sizeof(*end->dial))))
		*end->dial = (struct dial){ .id = -1,
					    .started_ms = now_ms(),
					    .timer = evtimer_new(loop, on_timer, end) };
	end->is_unresolved = egress_leaves_unresolved(egress, &core.policy->egress_proxy, wanted);
	if (!end->dial || !end->dial->timer)
		end_close(end, &err);
	else if (!egress->count || (needs_lookup(end) && !egress_may_look_up(egress, wanted)))
		refuse(end, NULL, false);
	else if (!may_try(end))
		refuse(end, NULL, true);
	else if (needs_lookup(end))
		look_up_in_turn(end);
	else
		take_turn(end);
}

int dial_answer_name(struct sandbox *sandbox, const struct msg *msg, struct error *err)
{
	const struct egress *own = sandbox->attributes.has_egress ? &sandbox->egress : NULL;
	uint8_t room[PORT_RANGES_MAX * sizeof(uint32_t)];
	struct end asked = { .sandbox = sandbox };
	struct destination *wanted = &asked.destination;

	if (!network_of(sandbox))
		return error_no_memory(err);
	if (destination_parse(msg->connect.host, 1, wanted, err) < 0)
		return -1;

	struct slice ports =
		egress_ports_of(&sandbox_rules(sandbox)->egress, own, wanted->host, room);

	if ((wanted->port = msg->connect.port) || !ports.size)
		audit_egress_refused(&asked, NULL);
	if (!wanted->port)
		link_send(sandbox->runner,
			  &(struct msg){ MSG_ALLOWED, .allowed = { wanted->host, ports } });
	return 0;
}

void dial_follow_policy(struct end *end)
{
	const struct egress *egress = &sandbox_rules(end->sandbox)->egress;
	bool is_allowed = end->is_unresolved ? egress_lists_name(egress, &end->destination)
					     : egress_allows(egress, &end->destination,
							     &end->address, end->is_ours);

	if (end->dial ||
	    (!end->tunnel.sent_close && (!is_allowed || count_secrets(end) < end->secret_count)))
		end_close(end, &(struct error){ ERR_UNAVAILABLE,
						.message = "the policy has changed; try again" });
}
