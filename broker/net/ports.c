#include "broker/net/ports.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/audit/audit.h"
#include "broker/policy/tenant.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/peer.h"

#define PORTS_MAX 32

/* How many ports are tried, so that a full range does not hold up the loop. */
#define TRIES_MAX 1024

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

	if (profile->has_open_ports || peer_is_owner(uid) ||
	    ids_contain(profile->port_visitors, uid))
		return true;
	/* Only here can we know a group's member, or which user of a per_user tenant it is. */
	if (port->publisher.is_local && port->publisher.uid == uid)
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
		 port->outside, who, port->sandbox->plan.config.profile->name);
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

static void withdraw(struct port *port)
{
	close_ends(port, UNLIMITED);
	LIST_REMOVE(port, entry);
	event_release(port->readable);
	event_release(port->timer);
	fd_close(&port->fd);
	free(port);
}

/* SO_REUSEADDR lets TCP past an old connection, but would let UDP share with a stranger. */
static int listen_at(uint64_t number, bool is_udp)
{
	const struct sockaddr_in address = { AF_INET,
					     htons((uint16_t)number),
					     { htonl(INADDR_LOOPBACK) } };
	AUTO_FD int fd = socket(
		AF_INET, (is_udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ !is_udp }, sizeof(int)) < 0 ||
	    bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    (!is_udp && listen(fd, SOMAXCONN) < 0))
		return -1;
	return fd_take(&fd);
}

/* The wanted port, or else the next free one in the range. */
static int open_port(struct port *port, struct port_range range, uint64_t wanted, struct error *err)
{
	uint64_t size = range.last - range.first + 1;
	uint64_t start = port_range_has(range, wanted) ? wanted - range.first : 0;

	errno = EADDRINUSE;
	for (uint64_t i = 0; i < MIN(size, TRIES_MAX) && port->fd < 0 && errno == EADDRINUSE; i++) {
		port->outside = range.first + (start + i) % size;
		if (port->is_udp || !policy_reserves_port(broker.policy, port->outside))
			port->fd = listen_at(port->outside, port->is_udp);
	}
	if (port->fd < 0 && errno == EADDRINUSE)
		return error_set(err, ERR_CONFLICT, "ports: none is free in %" PRIu64 "-%" PRIu64,
				 range.first, range.last);
	if (port->fd < 0)
		return error_sys(err, "listen on 127.0.0.1:%" PRIu64, port->outside);
	port->readable = event_watch(broker.loop, port->fd,
				     port->is_udp ? on_datagrams : on_connection, port);
	if (!port->readable || !(port->timer = evtimer_new(broker.loop, on_timer, port)))
		return error_no_memory(err);
	if (port->is_udp)
		timer_set(port->timer, SENDER_IDLE_MS);
	return 0;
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
	if (request->port.is_udp && sandbox->plan.config.backend == BACKEND_KUBERNETES &&
	    sandbox->plan.config.profile->loopback != LOOPBACK_ANY)
		return error_set(err, ERR_DENIED,
				 "protocol: a pod's UDP port needs `loopback: any` in its profile");
	if (broker.is_draining)
		return error_set(err, ERR_UNAVAILABLE, "the server is stopping");
	if (sandbox->state != SANDBOX_READY)
		return error_set(err, ERR_CONFLICT, "the sandbox is not ready");
	return 0;
}

const struct port *ports_publish(struct sandbox *sandbox, const struct caller *caller,
				 const struct msg *request, struct error *err)
{
	struct port *port;
	size_t count = 0;

	if (check_request(sandbox, request, err) < 0 ||
	    (!network_of(sandbox) && error_no_memory(err)))
		return NULL;
	LIST_FOREACH(port, &sandbox->network->ports, entry) {
		if (port->inside == request->port.port && port->is_udp == request->port.is_udp)
			return port;
		count++;
	}
	if (count == PORTS_MAX) {
		error_set(err, ERR_OVER_QUOTA, "the sandbox has its limit of %d ports", PORTS_MAX);
		return NULL;
	}
	if (!(port = malloc(sizeof(*port)))) {
		error_no_memory(err);
		return NULL;
	}
	*port = (struct port){ .sandbox = sandbox,
			       .inside = request->port.port,
			       .is_udp = request->port.is_udp,
			       .publisher = caller->credential.identity,
			       .fd = -1 };
	LIST_INSERT_HEAD(&sandbox->network->ports, port, entry);
	if (open_port(port, sandbox_rules(sandbox)->ports, request->port.host_port ?: port->inside,
		      err) == 0 &&
	    audit_port("publish", caller, port, err) == 0)
		return port;
	withdraw(port);
	return NULL;
}

int ports_withdraw(struct sandbox *sandbox, const struct caller *caller, const struct msg *request,
		   struct error *err)
{
	struct port *port = sandbox->network ? LIST_FIRST(&sandbox->network->ports) : NULL;
	struct error not_logged;

	while (port && (port->inside != request->port.port || port->is_udp != request->port.is_udp))
		port = LIST_NEXT(port, entry);
	if (!port)
		return error_set(err, ERR_NOT_FOUND,
				 "the sandbox's %s port %" PRIu64 " is not published",
				 request->port.is_udp ? "UDP" : "TCP", request->port.port);
	audit_port("withdraw", caller, port, &not_logged);
	withdraw(port);
	return 0;
}

void ports_follow_policy(struct sandbox *sandbox)
{
	struct end **ends = sandbox->network->ends;
	struct error not_logged;

	for (struct port *port = LIST_FIRST(&sandbox->network->ports), *next; port; port = next) {
		next = LIST_NEXT(port, entry);
		if (port_range_has(sandbox_rules(sandbox)->ports, port->outside) &&
		    decide_work_goes_on(broker.policy, sandbox->account->tenant, &port->publisher))
			continue;
		audit_port("withdraw", NULL, port, &not_logged);
		withdraw(port);
	}
	for (size_t i = 0; i < COUNT(sandbox->network->ends); i++)
		if (ends[i] && ends[i]->port && !may_visit(ends[i]->port, ends[i]->visitor))
			end_close(ends[i], NULL);
}

void ports_free(struct sandbox *sandbox)
{
	for (struct port *port = LIST_FIRST(&sandbox->network->ports), *next; port; port = next) {
		next = LIST_NEXT(port, entry);
		withdraw(port);
	}
}
