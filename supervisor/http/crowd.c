#include "supervisor/http/crowd.h"

#include <netinet/in.h>
#include <sodium.h>

#include "supervisor/http/share.h"

#define SOURCE_BUCKETS 4096

/* A small party's new connection is spared this long, so that it can make its request. */
#define GRACE_MS SECOND_MS

static struct {
	TAILQ_HEAD(, connection) all; /* the longest quiet comes first */
	size_t count, capacity, strangers;
	uint16_t party_sizes[ACCOUNTS_MAX + SOURCE_BUCKETS];
	uint16_t faction_sizes[ACCOUNTS_MAX + SOURCE_BUCKETS + SANDBOX_BUCKETS];
	uint8_t hash_key[crypto_shorthash_KEYBYTES];
} crowd = { .all = TAILQ_HEAD_INITIALIZER(crowd.all) };

void crowd_init(size_t capacity)
{
	crowd.capacity = capacity;
	crypto_shorthash_keygen(crowd.hash_key);
}

bool crowd_is_full(void)
{
	return crowd.count >= crowd.capacity;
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
	crypto_shorthash((uint8_t *)&hash, source, sizeof(source), crowd.hash_key);
	return hash % SOURCE_BUCKETS;
}

static bool is_stranger(const struct connection *connection)
{
	return connection->party >= ACCOUNTS_MAX;
}

static void join(struct connection *connection)
{
	connection->party =
		connection->knows_key ? connection->tenant : ACCOUNTS_MAX + connection->source;
	connection->faction =
		connection->knows_key && *connection->only_sandbox
			? COUNT(crowd.party_sizes) + share_bucket_of(connection->only_sandbox)
			: connection->party;
	crowd.party_sizes[connection->party]++;
	crowd.faction_sizes[connection->faction]++;
	crowd.strangers += is_stranger(connection);
}

static void leave(const struct connection *connection)
{
	crowd.party_sizes[connection->party]--;
	crowd.faction_sizes[connection->faction]--;
	crowd.strangers -= is_stranger(connection);
}

void crowd_add(struct connection *connection, const struct sockaddr *peer)
{
	connection->source = source_of(connection->fd, peer);
	connection->accepted_ms = now_ms();
	join(connection);
	TAILQ_INSERT_TAIL(&crowd.all, connection, entry);
	crowd.count++;
}

void crowd_remove(struct connection *connection)
{
	leave(connection);
	TAILQ_REMOVE(&crowd.all, connection, entry);
	crowd.count--;
}

void crowd_regroup(struct connection *connection)
{
	leave(connection);
	join(connection);
}

void crowd_touch(struct connection *connection)
{
	TAILQ_REMOVE(&crowd.all, connection, entry);
	TAILQ_INSERT_TAIL(&crowd.all, connection, entry);
}

/* The highest goes. 0 is for one that stays; the broker's quotas bound those that wait on it. */
static size_t dispensability(const struct connection *connection, uint64_t now)
{
	size_t party_size = crowd.party_sizes[connection->party], many = crowd.capacity / 4;
	bool is_in_mob = is_stranger(connection) && crowd.strangers >= many;

	if (connection->is_evicted || (connection->exchange && connection->exchange->call.slot))
		return 0;
	if (!is_in_mob && party_size < many && now < connection->accepted_ms + GRACE_MS)
		return 0;

	size_t rank = (party_size + (is_in_mob ? crowd.capacity : 0)) * CONNECTIONS_MAX +
		      crowd.faction_sizes[connection->faction];

	return 2 * rank + (!is_stranger(connection) && !connection->exchange);
}

void crowd_evict(void)
{
	struct connection *connection, *chosen = NULL;
	uint64_t now = now_ms();
	size_t highest = 0;

	TAILQ_FOREACH(connection, &crowd.all, entry) {
		size_t score = dispensability(connection, now);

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

/* A reply waits for the end of the body. */
static bool is_being_answered(const struct exchange *exchange)
{
	return exchange->status && !(exchange->phase == PHASE_BODY && exchange->body_may_never_end);
}

bool crowd_is_being_answered(void)
{
	const struct connection *connection;

	TAILQ_FOREACH(connection, &crowd.all, entry)
		if (connection->exchange && is_being_answered(connection->exchange))
			return true;
	return false;
}
