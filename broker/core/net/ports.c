#include "broker/core/net/ports.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/core/base/monitor.h"
#include "broker/core/net/events.h"
#include "common/base/log.h"
#include "common/base/peer.h"
#include "common/wire/service.h"

/* When the sandbox has no room, new connections wait in the kernel's queue. */
#define PAUSE_MS 10

/* UDP has no end, so a sender is forgotten after this long. */
#define SENDER_IDLE_MS MINUTE_MS

#define DATAGRAMS_AT_ONCE 16

static struct end **inward_ends(const struct port *port)
{
	return port->sandbox->network->ends + (FIRST_INWARD_ID - FIRST_OUTWARD_ID);
}

static bool may_visit(const struct port *port, uint32_t uid)
{
	const struct profile *profile = sandbox_rules(port->sandbox);
	const struct account *account = port->sandbox->account;
	const struct tenant *tenant = account->tenant;

	if (profile->has_open_ports || policy_is_owner(core.policy, uid) || uid == PROXY_UID ||
	    ids_contain(profile->port_visitors, uid))
		return true;
	/* Only here can we know a group's member, or which user of a per_user tenant it is. */
	if (port->publisher.identity.is_local && port->publisher.identity.uid == uid)
		return true;
	return tenant && !tenant->is_per_user && ids_contain(tenant->uids, uid);
}

/* The visitor sees only a reset or silence, so the server's log has the reason. */
static bool admit(struct port *port, uint32_t uid)
{
	char who[64] = "a visitor that closed its socket too soon to be known";

	if (may_visit(port, uid))
		return true;
	if (now_ms() < port->quiet_until_ms)
		return false;
	port->quiet_until_ms = now_ms() + MINUTE_MS;
	if (uid != NO_ID)
		snprintf(who, sizeof(who), "uid %" PRIu32, uid);
	log_line("port %" PRIu64 " refused %s; `ports_open_to` in profile %s lets others in",
		 port->outside, who, port->sandbox->config.profile->name);
	return false;
}

static void on_connection(evutil_socket_t listener, short what UNUSED, void *context)
{
	struct port *port = context;
	struct sandbox *sandbox = port->sandbox;
	struct error no_room;
	bool has_room = tunnels_check_room(sandbox, sandbox->network->count, &no_room) == 0;
	AUTO_FD int fd =
		has_room ? accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
	uint32_t uid = NO_ID;

	if (fd >= 0)
		peer_of_connection(fd, &uid);
	if (fd >= 0 && !admit(port, uid)) {
		socket_reset_on_close(fd);
		return;
	}

	struct end *end = fd < 0 ? NULL : tunnels_open_inward(sandbox, port->inside, false);

	if (end) {
		sandbox->used_ms = now_ms();
		end->port = port;
		end->visitor = uid;
		end_attach(end, fd_take(&fd));
	} else {
		event_del(port->readable);
		timer_set(port->timer, PAUSE_MS);
	}
}

/* Senders never say that they are done, so they get only a share, and the quietest makes way. */
static struct end *end_for_sender(struct port *port, const struct sockaddr_in *sender)
{
	struct end **ends = inward_ends(port), *end, *oldest = NULL;
	uint64_t senders = 0;

	for (size_t i = 0; i < TUNNELS_MAX; i++) {
		if (!(end = ends[i]) || !end->port || !end->port->is_udp)
			continue;
		if (end->port == port && end->tunnel.peer.sin_port == sender->sin_port &&
		    end->tunnel.peer.sin_addr.s_addr == sender->sin_addr.s_addr)
			return end;
		if (!oldest || end->used_ms < oldest->used_ms)
			oldest = end;
		senders++;
	}
	if (oldest && senders >= sandbox_rules(port->sandbox)->max_connections / 2)
		end_close(oldest, NULL);
	if ((end = tunnels_open_inward(port->sandbox, port->inside, true))) {
		end->port = port;
		end->tunnel.fd = port->fd;
		end->tunnel.peer = *sender;
	}
	return end;
}

static void on_datagrams(evutil_socket_t fd, short what UNUSED, void *context)
{
	static uint8_t bytes[DATA_MAX];
	struct port *port = context;

	for (int i = 0; i < DATAGRAMS_AT_ONCE; i++) {
		struct sockaddr_in sender = { 0 };
		ssize_t got = recvfrom(fd, bytes + 1, sizeof(bytes) - 1, 0,
				       (struct sockaddr *)&sender, &(socklen_t){ sizeof(sender) });
		uint32_t uid = NO_ID;

		if (got < 0)
			return;
		/* Each time, since a sender's port can pass to another account. */
		peer_of_datagram(fd, (struct sockaddr *)&sender, &uid);

		struct end *end = admit(port, uid) ? end_for_sender(port, &sender) : NULL;

		if (!end)
			continue;
		end->visitor = uid;
		end->used_ms = port->sandbox->used_ms = now_ms();
		tunnel_send(&end->tunnel, (struct slice){ bytes, 1 + (size_t)got });
	}
}

static void close_ends(const struct port *port, uint64_t used_before_ms)
{
	struct end **ends = inward_ends(port);

	for (size_t i = 0; i < TUNNELS_MAX; i++)
		if (ends[i] && ends[i]->port == port && ends[i]->used_ms < used_before_ms)
			end_close(ends[i], NULL);
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct port *port = context;

	if (port->is_udp) {
		close_ends(port, now_ms() - MIN(now_ms(), SENDER_IDLE_MS));
		timer_set(port->timer, SENDER_IDLE_MS / 2);
	} else if (event_add(port->readable, NULL) < 0) {
		timer_set(port->timer, PAUSE_MS);
	}
}

static struct msg describe(const struct port *port, enum msg_type type)
{
	return (struct msg){ type, .sandbox = port->sandbox->launcher_id,
			     .identity = identity_to_bytes(&port->publisher.identity),
			     .port = { .port = port->inside,
				       .host_port = port->outside,
				       .is_udp = port->is_udp,
				       .host = "127.0.0.1" } };
}

/* It is freed once the monitor has answered. */
static void withdraw(struct port *port, const struct error *why)
{
	close_ends(port, UNLIMITED);
	LIST_REMOVE(port, entry);
	waiters_answer(&port->clients, msg_of_error(0, why));
	monitor_tell(describe(port, MSG_WITHDRAW));
	store_cancel(&port->wait);
	event_release(port->readable);
	event_release(port->timer);
	port->sandbox = NULL;
	if (port->fd < 0)
		return;
	close(port->fd);
	free(port);
}

static const struct error withdrawn = { ERR_CONFLICT, .message = "the port has been withdrawn" };

static void open_port(void *owner, struct store_outcome outcome)
{
	const struct error no_memory = { ERR_UNAVAILABLE, .message = "out of memory" };
	struct port *port = owner;

	if (outcome.failure || !(port->timer = evtimer_new(loop, on_timer, port)) ||
	    !(port->readable =
		      event_watch(port->fd, port->is_udp ? on_datagrams : on_connection, port))) {
		withdraw(port, outcome.failure ?: &no_memory);
		return;
	}
	if (port->is_udp)
		timer_set(port->timer, SENDER_IDLE_MS);
	waiters_answer(&port->clients, describe(port, MSG_PORT));
	waiters_answer(&port->clients, (struct msg){ .type = MSG_DONE });
}

static void on_published(void *owner, const struct msg *msg)
{
	struct port *port = owner;
	AUTO_FD int fd = msg->type == MSG_PUBLISHED ? monitor_take_fd() : -1;
	struct error err = fd < 0 ? error_of_msg(msg) : (struct error){ 0 };

	port->outside = fd < 0 ? 0 : msg->port.host_port;
	if (port->sandbox && fd >= 0 &&
	    audit_port("publish", port, &port->publisher, &port->wait, &err) == 0) {
		port->fd = fd_take(&fd);
		store_await(&port->wait, open_port, port);
		return;
	}
	if (port->sandbox)
		withdraw(port, &err);
	free(port);
}

static struct port *find(const struct sandbox *sandbox, const struct msg *request)
{
	struct port *port = sandbox->network ? LIST_FIRST(&sandbox->network->ports) : NULL;

	while (port && (port->inside != request->port.port || port->is_udp != request->port.is_udp))
		port = LIST_NEXT(port, entry);
	return port;
}

static struct port *add(struct sandbox *sandbox, const struct msg *msg, struct credential publisher)
{
	struct port *port = network_of(sandbox) ? malloc(sizeof(*port)) : NULL;

	if (!port)
		return NULL;
	*port = (struct port){ .sandbox = sandbox,
			       .inside = msg->port.port,
			       .outside = msg->port.host_port,
			       .is_udp = msg->port.is_udp,
			       .publisher = publisher,
			       .fd = -1 };
	LIST_INSERT_HEAD(&sandbox->network->ports, port, entry);
	return port;
}

void ports_restore(struct sandbox *sandbox, const struct msg *published, int fd)
{
	struct port *port = add(sandbox, published,
				(struct credential){ identity_from_bytes(published->identity) });

	if (!port)
		service_exit(-1, &(struct error){ .message = "out of memory" });
	port->fd = fd;
	open_port(port, (struct store_outcome){ 0 });
}

/* The last core may have died between the monitor's answer and a port's line. */
void ports_audit_restored(const struct sandbox *sandbox)
{
	const struct port *port;

	if (sandbox->network)
		LIST_FOREACH(port, &sandbox->network->ports, entry)
			audit_port("publish", port, &port->publisher, NULL, NULL);
}

static int check_request(const struct sandbox *sandbox, const struct msg *request,
			 struct error *err)
{
	const struct profile *profile = sandbox_rules(sandbox);

	if (!request->port.port)
		return error_set(err, ERR_INVALID, "port: it is missing");
	if (!profile->ports.first)
		return error_set(err, ERR_DENIED,
				 "ports: profile %s has no range to publish in; `cordon port "
				 "--forward` needs none",
				 profile->name);
	if (request->port.host_port && !port_range_has(profile->ports, request->port.host_port))
		return error_set(err, ERR_DENIED,
				 "host_port: %" PRIu64 " is outside this profile's ports, %" PRIu64
				 "-%" PRIu64,
				 request->port.host_port, profile->ports.first,
				 profile->ports.last);
	if (request->port.is_udp && !sandbox->config.has_udp)
		return error_set(err, ERR_DENIED,
				 "protocol: a pod's UDP port needs `loopback: any` in its profile");
	if (core.is_draining)
		return core_refuse_as_stopping(err);
	if (sandbox->state != SANDBOX_READY)
		return error_set(err, ERR_CONFLICT, "the sandbox is not ready");
	return 0;
}

int ports_publish(struct sandbox *sandbox, const struct caller *caller, const struct msg *request,
		  struct waiter *client, struct error *err)
{
	struct port *port = find(sandbox, request);
	bool is_new = !port;

	if (check_request(sandbox, request, err) < 0)
		return -1;

	if (is_new && !(port = add(sandbox, request, caller->credential)))
		return error_no_memory(err);
	if (is_new && monitor_ask(describe(port, MSG_PUBLISH), on_published, port, err) < 0) {
		withdraw(port, err);
		free(port);
		return -1;
	}
	waiters_add(&port->clients, client);
	if (port->readable) {
		waiters_answer(&port->clients, describe(port, MSG_PORT));
		waiters_answer(&port->clients, (struct msg){ .type = MSG_DONE });
	}
	return 0;
}

void ports_list(const struct sandbox *sandbox, struct waiter *client)
{
	const struct port *port;

	if (sandbox->network)
		LIST_FOREACH(port, &sandbox->network->ports, entry)
			if (port->readable)
				client->answer(client, describe(port, MSG_PORT));
}

int ports_withdraw(struct sandbox *sandbox, const struct caller *caller, const struct msg *request,
		   struct error *err)
{
	struct port *port = find(sandbox, request);

	if (!port || !port->readable)
		return error_set(err, ERR_NOT_FOUND,
				 "the sandbox's %s port %" PRIu64 " is not published",
				 request->port.is_udp ? "UDP" : "TCP", request->port.port);
	audit_port("withdraw", port, &caller->credential, NULL, NULL);
	withdraw(port, &withdrawn);
	return 0;
}

void ports_follow_policy(struct sandbox *sandbox)
{
	struct end **ends = sandbox->network->ends;

	for (struct port *port = LIST_FIRST(&sandbox->network->ports), *next; port; port = next) {
		next = LIST_NEXT(port, entry);
		if ((port->fd < 0 ||
		     port_range_has(sandbox_rules(sandbox)->ports, port->outside)) &&
		    decide_work_goes_on(core.policy, sandbox->account->tenant,
					&port->publisher.identity))
			continue;
		if (port->readable)
			audit_port("withdraw", port, NULL, NULL, NULL);
		withdraw(port, &withdrawn);
	}
	for (size_t i = 0; i < COUNT(sandbox->network->ends); i++)
		if (ends[i] && ends[i]->port && !may_visit(ends[i]->port, ends[i]->visitor))
			end_close(ends[i], NULL);
}

void ports_free(struct sandbox *sandbox)
{
	for (struct port *port = LIST_FIRST(&sandbox->network->ports), *next; port; port = next) {
		next = LIST_NEXT(port, entry);
		withdraw(port, &withdrawn);
	}
}
