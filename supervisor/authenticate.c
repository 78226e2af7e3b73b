#include "supervisor/authenticate.h"

#include <stdio.h>
#include <strings.h>

#include "common/wire/codec.h"
#include "common/wire/limits.h"
#include "supervisor/api/request.h"
#include "supervisor/client/settings.h"
#include "supervisor/http/share.h"
#include "supervisor/tools/invocation.h"

/* A sandbox may have to finish stopping, then be started, and may stop again before it is used. */
#define WAKES_MAX 4

static void enter(struct exchange *exchange, const struct msg *answer);

static void on_woken(struct exchange *exchange, const struct msg *msg UNUSED)
{
	const struct msg again = { .type = MSG_AUTH,
				   .auth = { .is_free = true,
					     .enters = ++exchange->wakes < WAKES_MAX } };

	request_try(exchange, again, enter);
}

static void enter(struct exchange *exchange, const struct msg *answer)
{
	struct connection *connection = exchange->connection;

	connection->knows_key = answer->type == MSG_TENANT;
	if (connection->knows_key) {
		request_note_authorized(exchange);
		exchange->valid_ms = answer->valid_ms;
		invocation_keep_offer(exchange, &answer->offer);
		share_note_request(answer->tenant);
		connection->tenant = answer->tenant;
		snprintf(connection->only_sandbox, sizeof(connection->only_sandbox), "%s",
			 answer->sandbox);
	}
	connections_regroup(connection);
	if (connection->knows_key && answer->has_stopped)
		request_ask(exchange, (struct msg){ .type = MSG_WAKE }, on_woken);
	else if (connection->knows_key)
		exchange->on_authenticated(exchange);
	else
		request_pass_error(exchange, answer);
}

static void keep_answer(void *owner, const struct msg *answer)
{
	struct last_answer *last = owner;
	struct error ask_again;

	arena_done(&last->texts);
	last->generation = settings.generation;
	if (answer->may_repeat && msg_copy(answer, &last->texts, &last->answer, &ask_again) == 0)
		last->until_ms = now_ms() + ANSWER_KEEPS_MS;
}

static void on_answer(struct exchange *exchange, const struct msg *answer)
{
	keep_answer(&exchange->connection->last, answer);
	enter(exchange, answer);
}

/*
 * A local user needs no key: the monitor looks at their connection, and gives a token for one, or
 * an empty one. This blocks, since the monitor answers at once. False if it does not.
 */
static bool fetch_peer_token(int connection_fd, char token[static KEY_MAX + 1])
{
	static int monitor = SUPERVISOR_FD_PEERS;
	ssize_t size = fd_send(monitor, connection_fd) < 0 ? 0 : read(monitor, token, KEY_MAX);

	/* An answer that came late would be taken for the next client's. */
	if (size < 0)
		fd_close(&monitor);
	token[MAX(size, 0)] = '\0';
	return size > 0;
}

void authenticate_preview(struct exchange *exchange, struct slice token, uint64_t port,
			  exchange_action *then)
{
	struct connection *connection = exchange->connection;

	call_abandon(&connection->last.call);
	connection->last.until_ms = 0;
	connection->knows_key = false;
	connection->has_previews_token = true;
	snprintf(connection->key, sizeof(connection->key), "%.*s", (int)token.size,
		 (const char *)token.bytes);
	exchange->on_authenticated = then;
	request_try(exchange, (struct msg){ MSG_AUTH, .preview_port = port }, enter);
}

void authenticate(struct exchange *exchange, struct auth auth, exchange_action *then)
{
	const char *header = exchange_setting(exchange, "Authorization") ?: exchange_setting(exchange, "X-Api-Key") ?: "";

	authenticate_as(exchange, strncasecmp(header, "Bearer ", 7) == 0 ? header + 7 : header,
			auth, then);
}

void authenticate_as(struct exchange *exchange, const char *key, struct auth auth,
		     exchange_action *then)
{
	struct connection *connection = exchange->connection;
	struct last_answer *last = &connection->last;
	const struct msg request = { MSG_AUTH, .key = connection->key, .sandbox = exchange->sandbox,
				     .auth = auth };
	struct error ask_and_wait;

	key += strspn(key, " ");

	bool is_repeat = now_ms() < last->until_ms && last->generation == settings.generation &&
			 last->route == exchange->route &&
			 streq(last->sandbox, exchange->sandbox) &&
			 memcmp(&last->auth, &auth, sizeof(auth)) == 0 &&
			 (settings.is_keyless || streq(key, connection->key));

	call_abandon(&last->call);
	last->until_ms = 0;
	last->route = exchange->route;
	last->auth = auth;
	memcpy(last->sandbox, exchange->sandbox, sizeof(last->sandbox));
	exchange->on_authenticated = then;
	if (is_repeat && call_open(&last->call, request, keep_answer, last, &ask_and_wait) == 0) {
		enter(exchange, &last->answer);
		return;
	}
	connection->knows_key = false;
	if (connection->has_previews_token)
		*connection->key = '\0';
	connection->has_previews_token = false;
	/* With no keys, the first peer token serves for all of the connection's requests. */
	if (!settings.is_keyless &&
	    (size_t)snprintf(connection->key, sizeof(connection->key), "%s", key) > KEY_MAX) {
		reply_failure(exchange, ERR_UNAUTHENTICATED, "the key is over %d bytes", KEY_MAX);
		return;
	}
	if (!*connection->key && (connection->is_unix || settings.is_keyless) &&
	    !fetch_peer_token(connection->fd, connection->key))
		reply_failure(exchange, ERR_UNAVAILABLE,
			      "the server cannot tell who is calling just now; try again");
	else
		request_try(exchange, request, on_answer);
}
