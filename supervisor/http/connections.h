/*
 * Counts each client's connections, and chooses one to close when there is no room for a new one.
 * A client is a tenant once a key has passed, and until then a source address or a local user. The
 * client with the most loses one, so slow or silent connections cannot keep anyone else out. Within
 * a tenant, its keys are one group and each sandbox's tokens another, and the largest loses one.
 */
#pragma once

#include <sys/queue.h>
#include <sys/socket.h>

#include "supervisor/client/call.h"

/* How long what the core has said of a key, and of the tools on offer, is taken to hold. */
#define ANSWER_KEEPS_MS 20

/*
 * A request that repeats the last goes by the core's answer to that, and so saves a round trip. It
 * is still counted: its own question goes along, and the answer is kept for the next.
 */
struct last_answer {
	const struct route *route;
	char sandbox[NAME_MAX_LENGTH + 1];
	struct auth auth;
	struct call call;
	struct msg answer;
	struct arena texts;
	uint64_t until_ms, generation;
};

struct connection {
	struct MHD_Connection *http;
	struct event *daemon; /* activating it makes libmicrohttpd look at its connections */
	int fd;
	bool is_unix, is_tls;
	struct exchange *exchange; /* or NULL between requests */
	char *target;              /* of the latest request, as it was sent; or NULL */
	bool has_hung_up;

	/* What the core made of the latest request's key. */
	bool knows_key, has_previews_token;
	char key[KEY_MAX + 1];
	uint64_t tenant;
	char only_sandbox[NAME_MAX_LENGTH + 1]; /* empty unless it is a token */
	struct last_answer last;

	/* For connections.c. */
	TAILQ_ENTRY(connection) entry;
	size_t source, client, group;
	uint64_t accepted_ms;
	bool is_evicted;
};

typedef bool connection_test(const struct connection *connection);

void connections_init(size_t capacity);
bool connections_are_full(void);
bool connections_any(connection_test *test);

void connections_add(struct connection *connection, const struct sockaddr *peer);
void connections_remove(struct connection *connection);

/* To be called when `knows_key` or `tenant` has changed. */
void connections_regroup(struct connection *connection);

/* It has just asked or been answered. */
void connections_touch(struct connection *connection);

/* Starts closing one connection, unless all of them are new or exempt. */
void connections_evict(connection_test *is_exempt);
