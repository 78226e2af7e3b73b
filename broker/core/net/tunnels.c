#include "broker/core/net/tunnels.h"

#include <inttypes.h>
#include <netinet/tcp.h>

/* Each can hold a narrow window of the core's memory. */
#define HOST_TUNNELS_MAX 4096

struct network *network_of(struct sandbox *sandbox)
{
	if (!sandbox->network)
		sandbox->network = calloc(1, sizeof(*sandbox->network));
	return sandbox->network;
}

static void to_runner(struct tunnel *tunnel, const struct msg *msg)
{
	link_send(((struct end *)tunnel)->sandbox->runner, msg);
}

struct end *end_new(struct sandbox *sandbox, uint64_t id, bool is_udp)
{
	struct end *end = network_of(sandbox) ? calloc(1, sizeof(*end)) : NULL;

	if (!end)
		return NULL;
	tunnel_init(&end->tunnel, id, is_udp, to_runner);
	end->sandbox = sandbox;
	end->used_ms = now_ms();
	sandbox->network->ends[id - FIRST_OUTWARD_ID] = end;
	sandbox->network->count++;
	return end;
}

int end_admit(struct end *end, struct error *err)
{
	if (tunnels_check_room(end->sandbox, end->sandbox->network->count - 1, err) < 0)
		return -1;
	end->is_admitted = true;
	account_count(end->sandbox->account, COUNTER_CONNECTIONS, 1);
	return 0;
}

static void release_socket(struct end *end)
{
	if (end->dial)
		end->stop_dial(end);
	/* The proxy that made it may have set it to linger. */
	loop_interrupt_closes();
	event_release(end->readable);
	event_release(end->writable);
	end->readable = end->writable = NULL;
	end->port = NULL;
	tunnel_release(&end->tunnel);
	/* Now, or a runner that never answered a CLOSE could fill the host's count. */
	if (end->is_admitted)
		account_count(end->sandbox->account, COUNTER_CONNECTIONS, -1);
	end->is_admitted = false;
}

void end_free(struct end *end)
{
	struct sandbox *sandbox = end->sandbox;

	release_socket(end);
	sandbox->network->ends[end->tunnel.id - FIRST_OUTWARD_ID] = NULL;
	sandbox->network->count--;
	free(end);
}

static int watch(struct event *event, bool is_wanted)
{
	return !event ? 0 : is_wanted ? event_add(event, NULL) : event_del(event);
}

void end_advance(struct end *end)
{
	struct tunnel *tunnel = &end->tunnel;

	tunnel_advance(tunnel);
	if (watch(end->readable, tunnel_wants_to_read(tunnel)) < 0 ||
	    watch(end->writable, tunnel_wants_to_write(tunnel)) < 0)
		tunnel_close(tunnel, NULL);
	if (tunnel_is_over(tunnel))
		end_free(end);
	else if (tunnel->sent_close)
		release_socket(end);
}

void end_close(struct end *end, const struct error *why)
{
	tunnel_close(&end->tunnel, why);
	end_advance(end);
}

static void on_socket(evutil_socket_t fd UNUSED, short what, void *context)
{
	struct end *end = context;

	if (what & EV_READ)
		tunnel_read(&end->tunnel);
	/* A visitor keeps a sandbox from being idle. Its own jobs' connections do not. */
	if (end->port)
		end->sandbox->used_ms = now_ms();
	end_advance(end);
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

void end_attach(struct end *end, int fd)
{
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	/* Or the kernel would hold megabytes for each, which no sandbox's limit counts. */
	set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 2 * DATA_MAX);
	end->tunnel.fd = fd;
	end->readable = event_new(loop, fd, EV_READ | EV_PERSIST, on_socket, end);
	end->writable = event_new(loop, fd, EV_WRITE | EV_PERSIST, on_socket, end);
	if (end->readable && end->writable)
		end_advance(end);
	else
		end_close(end, NULL);
}

int tunnels_check_room(const struct sandbox *sandbox, size_t held, struct error *err)
{
	uint64_t limit = sandbox_rules(sandbox)->max_connections;
	uint64_t tenants = sandbox->account->counters[COUNTER_CONNECTIONS];

	if (held >= limit)
		return error_set(err, ERR_OVER_QUOTA,
				 "max_connections: the sandbox has all %" PRIu64, limit);
	/* A tenant may hold at most as many as are still free. */
	if (tenants + host_account.counters[COUNTER_CONNECTIONS] >= HOST_TUNNELS_MAX)
		return error_set(err, ERR_OVER_QUOTA,
				 "the server is near its limit of %d connections",
				 HOST_TUNNELS_MAX);
	return 0;
}

struct end *tunnels_open_inward(struct sandbox *sandbox, uint64_t port, bool is_udp)
{
	struct network *network = sandbox->network;
	uint64_t id = FIRST_INWARD_ID;
	struct error no_room;
	struct end *end;

	if (tunnels_check_room(sandbox, network->count, &no_room) < 0)
		return NULL;
	/* There is one, since max_connections is no more than TUNNELS_MAX. */
	while (network->ends[id - FIRST_OUTWARD_ID])
		id++;
	if ((end = end_new(sandbox, id, is_udp)) && end_admit(end, &no_room) == 0)
		link_send(sandbox->runner,
			  &(struct msg){ .type = MSG_CONNECT,
					 .id = id,
					 .connect = { .port = port, .is_udp = is_udp } });
	return end;
}
