#include "broker/net/dial.h"

#include "broker/audit/audit.h"
#include "broker/front/listeners.h"
#include "broker/net/resolver.h"
#include "broker/net/route.h"
#include "broker/net/upstream.h"

#define LOOKUPS_MAX 8

/* Each is a process outside the sandbox's limits. */
#define LOOKUP_INTERVAL_MS 20
#define LOOKUP_BURST_MS (2 * SECOND_MS)
#define LOOKUP_TIMEOUT_MS (20 * SECOND_MS)

/* For room in the sandbox's share of max_audit. */
#define AUDIT_TIMEOUT_MS (10 * SECOND_MS)

/* An address that has others behind it gets less time, as when IPv6 leads nowhere. */
#define CONNECT_TIMEOUT_MS (20 * SECOND_MS)
#define NEXT_ADDRESS_MS (3 * SECOND_MS)

struct dial {
	enum {
		PACED,
		AWAITING_LOOKUP,
		LOOKING_UP,
		CONNECTING,
		GREETING
	} step;
	bool is_for_proxy;     /* the name and the addresses are now the upstream proxy's */
	bool awaits_addresses; /* of the destination, from a lookup that has begun */
	struct lookup lookup;
	struct ip addresses[ADDRESSES_MAX];
	size_t count, next;
	int fd;
	struct event *event;
	uint64_t deadline_ms; /* of the step */
	uint64_t started_ms;
	struct upstream_reply reply;
};

static void look_up_in_turn(struct end *end);

static void stop_waiting(struct dial *dial)
{
	event_release(dial->event);
	dial->event = NULL;
}

/* Its place goes to another that waits for one; from the loop, so that nothing is re-entered. */
static void stop_lookup(struct end *end)
{
	struct network *network = end->sandbox->network;

	if (!end->dial->lookup.pid)
		return;
	stop_waiting(end->dial);
	lookup_end(&end->dial->lookup);
	network->lookups--;
	for (size_t i = 0; i < TUNNELS_MAX; i++) {
		const struct dial *other = network->ends[i] ? network->ends[i]->dial : NULL;

		if (other && other->step == AWAITING_LOOKUP)
			event_active(other->event, EV_READ, 0);
	}
}

void dial_free(struct end *end)
{
	if (!end->dial)
		return;
	if (end->dial->awaits_addresses)
		audit_egress_unresolved(end->sandbox, &end->destination);
	stop_lookup(end);
	stop_waiting(end->dial);
	fd_close(&end->dial->fd);
	free(end->dial);
	end->dial = NULL;
}

static void give_up(struct end *end, struct error *err)
{
	if (end->dial && end->dial->is_for_proxy)
		error_prefix(err, "egress_proxy");
	error_prefix(err, "cannot reach %s",
		     destination_format(end->destination.host, end->destination.port).text);
	end_close(end, err);
}

/* `special` is the address that stood in the way, if that is what did. */
static void refuse(struct end *end, const struct ip *special)
{
	const struct destination *wanted = &end->destination;
	const char *profile = sandbox_rules(end->sandbox)->name;
	struct error err;

	error_set(&err, ERR_DENIED, "%s ", destination_format(wanted->host, wanted->port).text);
	/* Only the log has the address, since a job is to learn nothing of the names here. */
	if (special)
		error_append(&err,
			     "has an address that is private, special or this host's, and that ");
	error_append(&err, "is not in `egress` of profile %s", profile);
	audit_egress_refused(end->sandbox, wanted, special);
	end_close(end, &err);
}

static void on_event(evutil_socket_t fd, short what, void *context);

/* Not EV_PERSIST, whose timeout starts anew each time that the event fires. */
static void keep_waiting(struct end *end, int fd, short what)
{
	struct dial *dial = end->dial;
	uint64_t now = now_ms(), left_ms = MAX(dial->deadline_ms, now) - now;
	const struct timeval left = { (time_t)(left_ms / SECOND_MS),
				      (suseconds_t)(left_ms % SECOND_MS * 1000) };
	struct error err;

	stop_waiting(dial);
	if ((dial->event = event_new(broker.loop, fd, what, on_event, end)) &&
	    event_add(dial->event, &left) == 0)
		return;
	error_no_memory(&err);
	give_up(end, &err);
}

static void wait_for(struct end *end, int fd, short what, uint64_t timeout_ms)
{
	end->dial->deadline_ms = now_ms() + timeout_ms;
	keep_waiting(end, fd, what);
}

static void finish(struct end *end)
{
	int fd = fd_take(&end->dial->fd);

	dial_free(end);
	link_send(end->sandbox->runner,
		  &(struct msg){ .type = MSG_CONNECTED, .id = end->tunnel.id });
	end_attach(end, fd);
}

/* `errnum` is why the last address failed. */
static void try_next_address(struct end *end, int errnum)
{
	struct dial *dial = end->dial;
	struct error err;

	stop_waiting(dial);
	while (dial->next < dial->count) {
		const struct ip *ip = &dial->addresses[dial->next++];
		struct address address =
			ip_to_address(ip, dial->is_for_proxy ? broker.policy->egress_proxy.port
							     : end->destination.port);

		if (!dial->is_for_proxy)
			end->address = *ip;
		fd_close(&dial->fd);
		dial->fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
				  0);
		if (dial->fd >= 0 &&
		    (connect(dial->fd, &address.any, address.size) == 0 || errno == EINPROGRESS)) {
			dial->step = CONNECTING;
			wait_for(end, dial->fd, EV_WRITE,
				 dial->next < dial->count ? NEXT_ADDRESS_MS : CONNECT_TIMEOUT_MS);
			return;
		}
		errnum = errno;
	}
	error_set(&err, ERR_UNAVAILABLE, "%s", strerror(errnum));
	give_up(end, &err);
}

/* The policy allows it. The log has it before any packet goes there. */
static void set_out(struct end *end)
{
	struct dial *dial = end->dial;
	const struct egress_proxy *proxy = &broker.policy->egress_proxy;
	struct error err;

	end->address = dial->addresses[0];
	if (audit_egress(end->sandbox, &end->destination, dial->addresses, dial->count, &err) < 0) {
		give_up(end, &err);
		return;
	}
	dial->is_for_proxy = proxy->host;
	if (dial->is_for_proxy)
		dial->count = ip_parse(proxy->host, dial->addresses);
	if (dial->count)
		try_next_address(end, 0);
	else
		look_up_in_turn(end);
}

static bool is_allowed(const struct end *end, const struct ip *ip)
{
	/*
	 * The connection would be ours, and a server with no key would take the job for its owner.
	 */
	if (broker.policy->is_keyless && listeners_have_port(end->destination.port) &&
	    route_is_local(ip))
		return false;
	return egress_allows(&sandbox_rules(end->sandbox)->egress, &end->destination, ip,
			     !ip_is_special(ip) && route_is_local(ip));
}

/* Only the addresses that pass are kept, and nothing looks the name up again. */
static void judge(struct end *end, const struct ip *found, size_t count)
{
	struct dial *dial = end->dial;
	const struct egress *egress = &sandbox_rules(end->sandbox)->egress;

	for (size_t i = 0; i < count; i++)
		if (is_allowed(end, &found[i]))
			dial->addresses[dial->count++] = found[i];
	if (dial->count)
		set_out(end);
	else
		refuse(end, egress_may_look_up(egress, &end->destination) ? found : NULL);
}

static void look_up(struct end *end)
{
	struct dial *dial = end->dial;
	struct network *network = end->sandbox->network;
	struct error err;

	if (network->lookups == LOOKUPS_MAX) {
		if (dial->step != AWAITING_LOOKUP)
			dial->deadline_ms = now_ms() + LOOKUP_TIMEOUT_MS;
		dial->step = AWAITING_LOOKUP;
		keep_waiting(end, -1, 0);
		return;
	}
	dial->step = LOOKING_UP;
	if ((!dial->is_for_proxy && audit_lookup(end->sandbox, &end->destination, &err) < 0) ||
	    lookup_start(&dial->lookup,
			 dial->is_for_proxy ? broker.policy->egress_proxy.host
					    : end->destination.host,
			 &err) < 0) {
		give_up(end, &err);
		return;
	}
	network->lookups++;
	dial->awaits_addresses = !dial->is_for_proxy;
	wait_for(end, dial->lookup.fd, EV_READ, LOOKUP_TIMEOUT_MS);
}

static void wait_for_audit(struct end *end, const struct error *no_room)
{
	uint64_t wait_ms = no_room->retry_after_s * SECOND_MS;

	if (now_ms() + wait_ms > end->dial->started_ms + AUDIT_TIMEOUT_MS) {
		audit_egress_over_quota(end->sandbox);
		end_close(end, no_room);
	} else {
		end->dial->step = PACED;
		wait_for(end, -1, 0, wait_ms);
	}
}

/* Room is checked after any wait, or a burst could pass before the first of it was counted. */
static void take_turn(struct end *end)
{
	bool is_for_proxy = end->dial->is_for_proxy;
	struct error no_room;

	if (!is_for_proxy && audit_check_egress(end->sandbox, &no_room) < 0)
		wait_for_audit(end, &no_room);
	else if (!is_for_proxy && end->destination.is_literal)
		judge(end, &end->destination.ip, 1);
	else if (!is_for_proxy && end->is_unresolved)
		set_out(end);
	else
		look_up(end);
}

static void look_up_in_turn(struct end *end)
{
	uint64_t now = now_ms(), *due_ms = &end->sandbox->network->lookup_due_ms;

	*due_ms = MAX(*due_ms, now - MIN(now, LOOKUP_BURST_MS)) + LOOKUP_INTERVAL_MS;
	if (*due_ms <= now) {
		take_turn(end);
	} else {
		end->dial->step = PACED;
		wait_for(end, -1, 0, *due_ms - now);
	}
}

static void on_looked_up(struct end *end)
{
	struct dial *dial = end->dial;
	struct ip found[ADDRESSES_MAX];
	struct error err;
	ssize_t count = lookup_read(&dial->lookup, found, &err);

	stop_lookup(end);
	if (count < 0) {
		give_up(end, &err);
	} else if (dial->is_for_proxy) {
		memcpy(dial->addresses, found, sizeof(found));
		dial->count = (size_t)count;
		try_next_address(end, 0);
	} else {
		dial->awaits_addresses = false;
		judge(end, found, (size_t)count);
	}
}

static void on_connected(struct end *end)
{
	struct dial *dial = end->dial;
	struct error err;
	int errnum = 0;

	if (getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){ sizeof(errnum) }) <
		    0 ||
	    errnum) {
		try_next_address(end, errnum ?: errno);
	} else if (!dial->is_for_proxy) {
		finish(end);
	} else if (upstream_ask(dial->fd, &broker.policy->egress_proxy,
				end->is_unresolved ? end->destination.host
						   : ip_format(&end->address).text,
				end->destination.port, &err) < 0) {
		give_up(end, &err);
	} else {
		dial->step = GREETING;
		wait_for(end, dial->fd, EV_READ, CONNECT_TIMEOUT_MS);
	}
}

static void on_greeting(struct end *end)
{
	struct error err;
	int result = upstream_read(end->dial->fd, &end->dial->reply, &err);

	if (result < 0)
		give_up(end, &err);
	else if (result > 0)
		finish(end);
	else
		keep_waiting(end, end->dial->fd, EV_READ);
}

static void on_event(evutil_socket_t fd UNUSED, short what, void *context)
{
	struct end *end = context;
	struct error err = { .code = ERR_UNAVAILABLE, .message = "no answer came in time" };
	bool is_late = !(what & (EV_READ | EV_WRITE));

	if (end->dial->step == CONNECTING && is_late)
		try_next_address(end, ETIMEDOUT);
	else if (is_late && end->dial->step != PACED)
		give_up(end, &err);
	else if (end->dial->step == PACED || end->dial->step == AWAITING_LOOKUP)
		take_turn(end);
	else if (end->dial->step == LOOKING_UP)
		on_looked_up(end);
	else if (end->dial->step == CONNECTING)
		on_connected(end);
	else
		on_greeting(end);
}

void dial_start(struct end *end, const char *host, uint64_t port)
{
	struct sandbox *sandbox = end->sandbox;
	const struct egress *egress = &sandbox_rules(sandbox)->egress;
	struct destination *wanted = &end->destination;
	struct error err;

	error_no_memory(&err);
	if (destination_parse(host, port, wanted, &err) < 0 || end_admit(end, &err) < 0 ||
	    !(end->dial = malloc(sizeof(*end->dial)))) {
		end_close(end, &err);
		return;
	}
	*end->dial = (struct dial){ .step = LOOKING_UP, .fd = -1, .started_ms = now_ms() };
	end->is_unresolved =
		broker.policy->egress_proxy.resolves && egress_lists_name(egress, wanted);
	if (wanted->is_literal || end->is_unresolved)
		take_turn(end);
	else if (egress_may_look_up(egress, wanted))
		look_up_in_turn(end);
	else
		refuse(end, NULL);
}

void dial_follow_policy(struct end *end)
{
	const struct egress *egress = &sandbox_rules(end->sandbox)->egress;
	struct error err = { .code = ERR_UNAVAILABLE,
			     .message = "the policy has changed; try again" };

	if (end->dial || (!end->tunnel.sent_close &&
			  !(end->is_unresolved ? egress_lists_name(egress, &end->destination)
					       : is_allowed(end, &end->address))))
		end_close(end, &err);
}
