#include "runner/net/resolver.h"

#include <sys/utsname.h>

#include "runner/net/dns.h"
#include "runner/net/loopback.h"
#include "runner/net/names.h"
#include "runner/net/refusals.h"
#include "runner/poller.h"
#include "runner/uplink.h"

#define DNS_PORT 53
#define LENGTH_SIZE 2

/* A core that was replaced never answers, and its client asks again. */
#define WAIT_MS (5 * SECOND_MS)

/* A query that waits for the core, or a TCP client. Past them all, the rest wait in the kernel. */
static struct client {
	uint64_t gives_up_ms; /* 0 if it is free */
	size_t unread_size;
	struct dns_query query;
	int fd; /* -1 for UDP */
	struct sockaddr_in sender;
	bool is_waiting;
	uint8_t unread[LENGTH_SIZE + DNS_MESSAGE_MAX];
} clients[LOOKUPS_MAX];

static int datagrams = -1, listener = -1;
static bool may_have_clients; /* so that a turn with none need not look at them all */

static void let_go(struct client *client)
{
	if (client->gives_up_ms)
		fd_close(&client->fd);
	client->gives_up_ms = client->unread_size = client->is_waiting = 0;
}

static void answer(struct client *client, bool exists, in_addr_t address)
{
	struct slice reply = dns_answer(&client->query, exists, address);
	uint8_t framed[LENGTH_SIZE + DNS_MESSAGE_MAX] = { (uint8_t)(reply.size >> 8),
							  (uint8_t)reply.size };

	client->is_waiting = false;
	memcpy(framed + LENGTH_SIZE, reply.bytes, reply.size);
	if (client->fd < 0)
		sendto(datagrams, reply.bytes, reply.size, 0, (struct sockaddr *)&client->sender,
		       sizeof(client->sender));
	if (client->fd < 0 || write(client->fd, framed, LENGTH_SIZE + reply.size) <
				      (ssize_t)(LENGTH_SIZE + reply.size))
		let_go(client);
}

/* For resolvers that do not read /etc/hosts. */
static bool is_own(const char *host)
{
	const char *last_dot = strrchr(host, '.');
	struct utsname own;

	return streq(last_dot ? last_dot + 1 : host, "localhost") ||
	       (uname(&own) == 0 && streq(host, own.nodename));
}

static void ask_core(struct client *client)
{
	client->is_waiting = true;
	uplink_send(&(struct msg){ MSG_ASK_NAME, .connect.host = client->query.host });
}

static void take_query(struct client *client, struct slice message)
{
	const struct dns_query *query = &client->query;

	client->gives_up_ms = now_ms() + WAIT_MS;
	if (!dns_read(message, &client->query))
		let_go(client);
	else if (!query->wants_ipv4 || !*query->host)
		answer(client, *query->host, 0);
	else if (is_own(query->host))
		answer(client, true, htonl(INADDR_LOOPBACK));
	else
		ask_core(client);
}

void resolver_receive(const struct msg *msg)
{
	const char *host = msg->allowed.host;
	in_addr_t address = msg->allowed.ports.size ? names_add(host, msg->allowed.ports) : 0;

	for (struct client *client = clients; client < clients + COUNT(clients); client++) {
		if (!client->is_waiting || !streq(client->query.host, host))
			continue;
		if (!address)
			refusals_note(host);
		answer(client, address, address);
	}
}

static struct client *find_free(void)
{
	for (struct client *client = clients; client < clients + COUNT(clients); client++)
		if (!client->gives_up_ms)
			return client;
	return NULL;
}

static void on_datagram(void *context UNUSED)
{
	struct client *client = find_free();
	uint8_t bytes[DNS_MESSAGE_MAX];
	ssize_t size = !client ? -1
			       : recvfrom(datagrams, bytes, sizeof(bytes), 0,
					  (struct sockaddr *)&client->sender,
					  &(socklen_t){ sizeof(client->sender) });

	if (size < 0)
		return;
	may_have_clients = true;
	client->fd = -1;
	take_query(client, (struct slice){ bytes, (size_t)size });
}

static void on_connection(void *context UNUSED)
{
	struct client *client = find_free();

	may_have_clients = true;
	if (client &&
	    (client->fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0)
		client->gives_up_ms = now_ms() + WAIT_MS;
}

static size_t whole_size(const struct client *client)
{
	return LENGTH_SIZE + (client->unread_size < LENGTH_SIZE
				      ? 0
				      : (size_t)(client->unread[0] << 8 | client->unread[1]));
}

/* It reads no further than one query's end. */
static void on_bytes(void *context)
{
	struct client *client = context;
	ssize_t got = read(client->fd, client->unread + client->unread_size,
			   whole_size(client) - client->unread_size);

	client->unread_size += (size_t)MAX(got, 0);

	size_t size = whole_size(client);

	if (got <= 0 || size > sizeof(client->unread)) {
		let_go(client);
	} else if (client->unread_size == size) {
		client->unread_size = 0;
		take_query(client,
			   (struct slice){ client->unread + LENGTH_SIZE, size - LENGTH_SIZE });
	}
}

static void watch_clients(void)
{
	may_have_clients = false;
	for (struct client *client = clients; client < clients + COUNT(clients); client++) {
		if (client->gives_up_ms && now_ms() >= client->gives_up_ms)
			let_go(client);
		may_have_clients |= client->gives_up_ms != 0;
		if (client->gives_up_ms)
			poller_wake_by(client->gives_up_ms);
		if (client->gives_up_ms && !client->is_waiting)
			poller_watch(client->fd, POLLIN, on_bytes, client);
	}
}

void resolver_watch(void)
{
	if (listener < 0)
		return;
	if (may_have_clients)
		watch_clients();
	if (find_free()) {
		poller_watch(datagrams, POLLIN, on_datagram, NULL);
		poller_watch(listener, POLLIN, on_connection, NULL);
	}
	names_watch();
}

void resolver_start(void)
{
	if ((datagrams = loopback_bind(SOCK_DGRAM, INADDR_LOOPBACK, DNS_PORT)) >= 0)
		listener = loopback_listen(INADDR_LOOPBACK, &(uint64_t){ DNS_PORT });
	if (listener < 0)
		fd_close(&datagrams);
}

void resolver_stop(void)
{
	for (size_t i = 0; listener >= 0 && i < COUNT(clients); i++)
		let_go(&clients[i]);
	fd_close(&datagrams);
	fd_close(&listener);
	names_forget();
}
