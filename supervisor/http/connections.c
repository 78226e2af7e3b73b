#include "supervisor/http/connections.h"

#include <netinet/in.h>
#include <sodium.h>

#include "supervisor/http/share.h"

#define SOURCE_BUCKETS 4096

/* A client with few connections keeps a new one this long, so that it can make its request. */
#define GRACE_MS SECOND_MS

static struct {
	TAILQ_HEAD(, connection) all; /* the longest quiet comes first */
	size_t count, capacity, unauthenticated;
	uint16_t client_sizes[ACCOUNTS_MAX + SOURCE_BUCKETS];
	uint16_t group_sizes[ACCOUNTS_MAX + SOURCE_BUCKETS + SANDBOX_BUCKETS];
	uint8_t hash_key[crypto_shorthash_KEYBYTES];
} table = { .all = TAILQ_HEAD_INITIALIZER(table.all) };

void connections_init(size_t capacity)
{
	table.capacity = capacity;
	crypto_shorthash_keygen(table.hash_key);
}

bool connections_are_full(void)
{
	return table.count >= table.capacity;
}

/* An IPv4 address, an IPv6 network or a local user. */
static size_t source_of(int fd, const struct sockaddr *peer)
{
	uint8_t source[8] = { 0 };
	struct ucred user = { 0 };
	uint64_t hash;

	if (peer->sa_family == AF_INET)
		memcpy(source, &((const struct sockaddr_in *)peer)->sin_addr, 4);
	else if (peer->sa_family == AF_INET6)
		memcpy(source, &((const struct sockaddr_in6 *)peer)->sin6_addr, 8);
	else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &user, &(socklen_t){ sizeof(user) }) == 0)
		memcpy(source + 4, &user.uid, 4);
	crypto_shorthash((uint8_t *)&hash, source, sizeof(source), table.hash_key);
	return hash % SOURCE_BUCKETS;
}

static bool is_unauthenticated(const struct connection *connection)
{
	return connection->client >= ACCOUNTS_MAX;
}

static void join(struct connection *connection)
{
	connection->client = connection->knows_key ? share_slot_of(connection->tenant)
						   : ACCOUNTS_MAX + connection->source;
	connection->group =
		connection->knows_key && *connection->only_sandbox
			? COUNT(table.client_sizes) + share_bucket_of(connection->only_sandbox)
			: connection->client;
	table.client_sizes[connection->client]++;
	table.group_sizes[connection->group]++;
	table.unauthenticated += is_unauthenticated(connection);
}

static void leave(const struct connection *connection)
{
	table.client_sizes[connection->client]--;
	table.group_sizes[connection->group]--;
	table.unauthenticated -= is_unauthenticated(connection);
}

void connections_add(struct connection *connection, const struct sockaddr *peer)
{
	connection->source = source_of(connection->fd, peer);
	connection->accepted_ms = now_ms();
	join(connection);
	TAILQ_INSERT_TAIL(&table.all, connection, entry);
	table.count++;
}

void connections_remove(struct connection *connection)
{
	call_abandon(&connection->last.call);
	arena_done(&connection->last.texts);
	leave(connection);
	TAILQ_REMOVE(&table.all, connection, entry);
	table.count--;
}

void connections_regroup(struct connection *connection)
{
	leave(connection);
	join(connection);
}

void connections_touch(struct connection *connection)
{
	TAILQ_REMOVE(&table.all, connection, entry);
	TAILQ_INSERT_TAIL(&table.all, connection, entry);
}

/* The connection with the highest score is closed. One with 0 never is. */
static size_t eviction_score(const struct connection *connection, uint64_t now)
{
	size_t client_size = table.client_sizes[connection->client], many = table.capacity / 4;
	bool is_in_flood = is_unauthenticated(connection) && table.unauthenticated >= many;

	if (connection->is_evicted ||
	    (!is_in_flood && client_size < many && now < connection->accepted_ms + GRACE_MS))
		return 0;

	size_t rank = (client_size + (is_in_flood ? table.capacity : 0)) * CONNECTIONS_MAX +
		      table.group_sizes[connection->group];

	return 2 * rank + (!is_unauthenticated(connection) && !connection->exchange);
}

void connections_evict(connection_test *is_exempt)
{
	struct connection *connection, *chosen = NULL;
	uint64_t now = now_ms();
	size_t highest = 0;

	TAILQ_FOREACH(connection, &table.all, entry) {
		size_t score = is_exempt(connection) ? 0 : eviction_score(connection, now);

		if (score > highest) {
			highest = score;
			chosen = connection;
		}
	}
	if (!chosen)
		return;
	/* libmicrohttpd has no call for this, and takes it for the client's hang-up. */
	chosen->is_evicted = true;
	shutdown(chosen->fd, SHUT_RDWR);
}

bool connections_any(connection_test *test)
{
	const struct connection *next = TAILQ_FIRST(&table.all);

	/* Counted, since the test may touch one, which moves it to the end. */
	for (size_t left = table.count; left; left--) {
		const struct connection *connection = next;

		next = TAILQ_NEXT(connection, entry);
		if (test(connection))
			return true;
	}
	return false;
}
