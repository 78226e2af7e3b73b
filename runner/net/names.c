#include "runner/net/names.h"

#include <stdio.h>

#include "common/net/egress.h"
#include "runner/net/loopback.h"
#include "runner/net/refusals.h"
#include "runner/net/tunnels.h"
#include "runner/poller.h"
#include "runner/uplink.h"

/* Names have 127.128.0.0/10, and their listeners the same places in 127.192.0.0/10. */
#define FIRST_ADDRESS UINT32_C(0x7f800000)
#define ADDRESS_COUNT (UINT32_C(1) << 22)

/* Past this or NAME_LISTENERS_MAX, the one that was used longest ago makes way. */
#define NAMES_MAX 1024

/* For listening directly: how many of the latest names, and the widest range that is taken whole.
 */
#define LATEST_NAMES 4
#define NARROW_RANGE 16

struct name {
	uint32_t address;
	struct port_range ports[PORT_RANGES_MAX];
	char host[HOST_NAME_LENGTH_MAX + 1];
};

static struct listener {
	const struct name *name; /* NULL if it is free */
	uint64_t port;           /* of the host's */
	uint64_t own_port, used, closes_ms;
	uint32_t address;
	int fd;
} listeners[NAME_LISTENERS_MAX];

/* The latest is first. */
static struct name *names[NAMES_MAX];
static uint64_t uses;
static uint32_t given;
static bool is_always_direct;

static void close_listener(struct listener *listener)
{
	if (listener->name)
		close(listener->fd);
	*listener = (struct listener){ 0 };
}

static struct name *bring_forward(size_t at)
{
	struct name *name = names[at];

	memmove(names + 1, names, at * sizeof(struct name *));
	return *names = name;
}

static struct listener *listen_for(const struct name *name, uint64_t port, bool is_direct)
{
	uint32_t address = name->address + (is_direct ? 0 : ADDRESS_COUNT);
	uint64_t own_port = is_direct ? port : 0;
	struct listener *found = listeners;

	for (struct listener *each = listeners; each < listeners + COUNT(listeners); each++) {
		if (each->name == name && each->port == port && each->address == address) {
			each->used = ++uses;
			return each;
		}
		found = each->used < found->used ? each : found;
	}

	int fd = loopback_listen(address, &own_port);

	if (fd < 0)
		return NULL;
	close_listener(found);
	*found = (struct listener){ name, port, own_port, ++uses, UNLIMITED, address, fd };
	return found;
}

static bool allows(const struct name *name, uint64_t port)
{
	for (size_t i = 0; i < COUNT(name->ports); i++)
		if (port_range_has(name->ports[i], port))
			return true;
	return false;
}

static void listen_directly(const struct name *name, uint64_t port, uint64_t closes_ms)
{
	struct listener *listener = allows(name, port) ? listen_for(name, port, true) : NULL;

	if (listener)
		listener->closes_ms = closes_ms;
}

void names_listen_directly(uint64_t for_ms)
{
	static const uint16_t usual[] = { 22, 80, 443, 3306, 5432, 6379, 8443, 9418, 27017 };
	uint64_t closes_ms = for_ms == UNLIMITED ? UNLIMITED : now_ms() + for_ms;

	is_always_direct |= for_ms == UNLIMITED;
	for (size_t latest = LATEST_NAMES; latest-- > 0;) {
		const struct name *name = names[latest];

		for (size_t i = 0; name && i < COUNT(usual); i++)
			listen_directly(name, usual[i], closes_ms);
		for (size_t i = 0; name && i < COUNT(name->ports); i++)
			for (uint64_t port = name->ports[i].first, last = name->ports[i].last;
			     port <= last && last - name->ports[i].first < NARROW_RANGE; port++)
				listen_directly(name, port, closes_ms);
	}
}

/* An address is not given again for millions of names, so a stale one leads nowhere. */
in_addr_t names_add(const char *host, struct slice ports)
{
	size_t at = 0;

	while (at < NAMES_MAX - 1 && names[at] && !streq(names[at]->host, host))
		at++;
	if (!names[at] && !(names[at] = calloc(1, sizeof(struct name))))
		return 0;

	struct name *name = bring_forward(at);

	if (!streq(name->host, host)) {
		for (size_t i = 0; i < COUNT(listeners); i++)
			if (listeners[i].name == name)
				close_listener(&listeners[i]);
		name->address = FIRST_ADDRESS + ++given % (ADDRESS_COUNT - 1);
		snprintf(name->host, sizeof(name->host), "%s", host);
	}
	port_ranges_unpack(ports, name->ports);
	if (is_always_direct)
		names_listen_directly(UNLIMITED);
	return htonl(name->address);
}

bool names_are_in_use(void)
{
	return *names;
}

int names_redirect(in_addr_t *address, in_port_t *port)
{
	uint32_t wanted = ntohl(*address);
	size_t at = 0;

	if (wanted - FIRST_ADDRESS >= ADDRESS_COUNT || !*port)
		return 0;
	while (at < NAMES_MAX && names[at] && names[at]->address != wanted)
		at++;
	if (at == NAMES_MAX || !names[at])
		return 0;

	const struct name *name = bring_forward(at);

	if (!allows(name, ntohs(*port))) {
		refusals_note(destination_format(name->host, ntohs(*port)).text);
		uplink_send(&(struct msg){ MSG_ASK_NAME, .connect = { name->host, ntohs(*port) } });
		errno = ECONNREFUSED;
		return -1;
	}

	const struct listener *listener = listen_for(name, ntohs(*port), false);

	if (!listener)
		return -1;
	*address = htonl(listener->address);
	*port = htons((uint16_t)listener->own_port);
	return 1;
}

static void on_client(void *context)
{
	const struct listener *listener = context;

	if (listener->name)
		tunnels_accept(listener->fd, listener->name->host, listener->port);
}

void names_watch(void)
{
	for (struct listener *each = listeners; uses && each < listeners + COUNT(listeners);
	     each++) {
		if (each->name && now_ms() >= each->closes_ms)
			close_listener(each);
		if (each->name)
			poller_wake_by(each->closes_ms);
		if (each->name && tunnels_may_accept())
			poller_watch(each->fd, POLLIN, on_client, each);
	}
}

void names_forget(void)
{
	for (size_t i = 0; uses && i < COUNT(listeners); i++)
		close_listener(&listeners[i]);
	for (size_t i = 0; i < NAMES_MAX && names[i]; i++) {
		free(names[i]);
		names[i] = NULL;
	}
	given = 0;
}
