/* port: publishes a port on the server, or forwards one from this machine through the API. */
#include "cli/port.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/table.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/peer.h"
#include "common/base/units.h"

/* More wait in the kernel's queue, so that the sandbox keeps some of its calls for other work. */
#define CONNECTIONS_AT_ONCE (RUNNER_CALLS_MAX / 2)

#define POLL_INTERVAL_MS 5000

static struct {
	const char *sandbox; /* its id */
	sem_t room;
} forwarding;

struct listener {
	int fd;
	uint16_t port, host_port;
};

struct connection {
	const struct listener *listener;
	int fd;
	char job[NAME_MAX_LENGTH + 1];
	pthread_t sender;
	bool has_sender, is_whole;
};

struct wanted {
	uint64_t port, host_port;
	const char *protocol;
};

static bool parse_number(const char *text, uint64_t *port)
{
	struct error unused;

	return quantity_parse(UNIT_COUNT, text, port, &unused) == 0 && *port && *port <= UINT16_MAX;
}

static struct wanted parse_wanted(const char *word)
{
	char *protocol = xasprintf("%s", word), *inside = strsep(&protocol, "/");
	struct wanted wanted = { .protocol = protocol ?: "tcp" };

	if ((strchr(inside, ':') && !parse_number(strsep(&inside, ":"), &wanted.host_port)) ||
	    !parse_number(inside, &wanted.port) ||
	    (!streq(wanted.protocol, "tcp") && !streq(wanted.protocol, "udp")))
		fatal("\"%.100s\" is not a port such as 8000, 9000:8000 or 53/udp", word);
	return wanted;
}

static int preview(const struct options *options, const struct wanted *wanted, struct error *err)
{
	AUTO_JSON json_t *body = json_pack("{sI}", "port", (json_int_t)wanted->port);

	if (wanted->host_port || streq(wanted->protocol, "udp"))
		fatal("--preview takes only the sandbox's TCP port, such as 8000");
	json_set_number(body, "ttl_ms", options->ttl_ms);

	AUTO_JSON json_t *answer =
		client_ask("POST", options->operands.items[0], "/previews", body, err);

	if (answer && options->json)
		json_print(answer);
	else if (answer)
		print_line("", json_text_or(answer, "url", ""));
	return answer ? 0 : -1;
}

static int list(const struct options *options, struct error *err)
{
	static const struct column columns[] = { { "inside", "PORT" },
						 { "outside", "PUBLISHED AT" } };
	AUTO_JSON json_t *answer =
		client_ask("GET", options->operands.items[0], "/ports", NULL, err);
	json_t *port;
	size_t index;

	if (!answer)
		return -1;
	if (options->json)
		return json_print(answer);
	json_array_foreach(json_object_get(answer, "ports"), index, port) {
		json_object_set_new(port, "inside",
				    json_sprintf("%lld/%s", json_int(port, "port"),
						 json_text_or(port, "protocol", "")));
		json_object_set_new(port, "outside",
				    json_sprintf("127.0.0.1:%lld", json_int(port, "host_port")));
	}
	table_print(json_object_get(answer, "ports"), columns, COUNT(columns));
	return 0;
}

static int publish(const struct options *options, const struct wanted *wanted, struct error *err)
{
	AUTO_JSON json_t *body = json_pack("{ss}", "protocol", wanted->protocol);
	AUTO_JSON json_t *answer = NULL;

	json_set_number(body, "port", wanted->port);
	json_set_number(body, "host_port", wanted->host_port);
	if (!(answer = client_ask("POST", options->operands.items[0], "/ports", body, err)))
		return -1;
	if (options->json)
		return json_print(answer);
	printf("127.0.0.1:%lld\n", json_int(answer, "host_port"));
	return 0;
}

static int withdraw(const char *sandbox, const struct wanted *wanted, struct error *err)
{
	const char *path = FORMAT("/ports/%" PRIu64 "?protocol=%s", wanted->port, wanted->protocol);

	return client_tell("DELETE", sandbox, path, NULL, err);
}

static void *send_input(void *context)
{
	const struct connection *connection = context;
	const struct request upload = { "POST", forwarding.sandbox, connection->job,
					"/stdin?eof=true", .fd = &connection->fd };
	struct error reported_by_reader;

	if (client_send(&upload, &reported_by_reader) < 0)
		client_send(&(struct request){ "DELETE", forwarding.sandbox, connection->job },
			    &reported_by_reader);
	return NULL;
}

static int on_bytes(void *context, const char *name, struct slice bytes, struct error *err)
{
	const struct connection *connection = context;

	/* Standard error says only that the far side has no more to send. */
	if (streq(name, "stderr"))
		shutdown(connection->fd, SHUT_WR);
	else if (write_all(connection->fd, bytes.bytes, bytes.size) < 0)
		return error_sys(err, "write");
	return 0;
}

static int on_event(void *context, const char *name, json_t *data, struct error *err)
{
	struct connection *connection = context;

	if (streq(name, "result")) {
		const char *status = json_text_or(data, "status", "");

		connection->is_whole = streq(status, "exited") && !json_flag(data, "truncated");
		if (streq(status, "start_failed"))
			log_line("%s", json_text_or(data, "message", ""));
	}
	if (!streq(name, "start") || connection->has_sender)
		return 0;
	snprintf(connection->job, sizeof(connection->job), "%s", json_text_or(data, "id", ""));
	connection->has_sender =
		thread_start(&connection->sender, send_input, connection, err) == 0;
	return connection->has_sender ? 0 : -1;
}

static void connection_free(struct connection *connection)
{
	if (!connection->is_whole)
		socket_reset_on_close(connection->fd);
	shutdown(connection->fd, SHUT_RD);
	if (connection->has_sender)
		pthread_join(connection->sender, NULL);
	close(connection->fd);
	free(connection);
	sem_post(&forwarding.room);
}

static void *forward_connection(void *context)
{
	struct connection *connection = context;
	AUTO_JSON json_t *body = json_pack("{si si}", "port", connection->listener->port,
					   "host_port", connection->listener->host_port);
	const struct request request = { .method = "POST",
					 .sandbox = forwarding.sandbox,
					 .path = "/connect",
					 .json = body,
					 .on_event = on_event,
					 .on_bytes = on_bytes,
					 .context = connection };
	struct error err;

	if (client_send(&request, &err) < 0 && err.errnum != EPIPE && err.errnum != ECONNRESET)
		log_line("%s", err.message);
	connection_free(connection);
	return NULL;
}

/* A connection acts with the caller's key, so only the caller and root may connect. */
static bool admit(int fd)
{
	static uint64_t quiet_until_ms;
	uint32_t uid;

	if (peer_of_connection(fd, &uid) == 0 &&
	    (uid == 0 || uid == geteuid() || uid == peer_starter()))
		return true;
	if (now_ms() >= quiet_until_ms) {
		quiet_until_ms = now_ms() + MINUTE_MS;
		log_line("refused a connection that is not known to be yours; to share a port, "
			 "publish it under a profile with `ports_open_to`");
	}
	return false;
}

static void accept_one(const struct listener *listener)
{
	struct connection *connection = allocated(calloc(1, sizeof(*connection)));
	struct error ignored;

	sem_wait(&forwarding.room);
	connection->listener = listener;
	if ((connection->fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC)) >= 0) {
		setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
		if (admit(connection->fd) &&
		    thread_start(NULL, forward_connection, connection, &ignored) == 0)
			return;
	}
	connection_free(connection);
}

/* On the wanted port, or else on any. Never freed, since threads use it until the command ends. */
static struct listener *listen_here(struct wanted wanted, struct error *err)
{
	uint16_t port = (uint16_t)(wanted.host_port ?: wanted.port);
	int fd = listen_on_loopback(&port);

	if (fd < 0) {
		port = 0;
		fd = listen_on_loopback(&port);
	}
	if (fd < 0) {
		error_sys(err, "listen on 127.0.0.1");
		return NULL;
	}

	struct listener *listener = allocated(malloc(sizeof(*listener)));

	*listener = (struct listener){ fd, (uint16_t)wanted.port, port };
	return listener;
}

static int begin_forwarding(const char *sandbox, struct error *err)
{
	AUTO_JSON json_t *found = client_ask("GET", sandbox, NULL, NULL, err);

	if (!found)
		return -1;
	forwarding.sandbox = xasprintf("%s", json_text_or(found, "id", sandbox));
	return sem_init(&forwarding.room, 0, CONNECTIONS_AT_ONCE);
}

/*
 * Each connection is a job, with a thread and a blocking request for each of its directions.
 * Returns only on failure, as when the sandbox has gone.
 */
static int forward_port(const char *sandbox, const struct wanted *wanted, struct error *err)
{
	static const struct listener *listener;

	if (begin_forwarding(sandbox, err) < 0 || !(listener = listen_here(*wanted, err)))
		return -1;
	printf("127.0.0.1:%u\n", listener->host_port);
	fflush(stdout);
	for (;;)
		if (poll(&(struct pollfd){ listener->fd, POLLIN }, 1, POLL_INTERVAL_MS) > 0)
			accept_one(listener);
		/* Asking also keeps the sandbox from being idle while its port is forwarded. */
		else if (client_tell("GET", forwarding.sandbox, NULL, NULL, err) < 0 &&
			 err->code != ERR_OVER_QUOTA)
			return -1;
}

static void *accept_all(void *context)
{
	const struct listener *listener = context;

	while (poll(&(struct pollfd){ listener->fd, POLLIN }, 1, -1) > 0 || errno == EINTR)
		accept_one(listener);
	return NULL;
}

void ports_check(struct strings words)
{
	for (size_t i = 0; i < words.count; i++)
		if (streq(parse_wanted(words.items[i]).protocol, "udp"))
			fatal("--publish carries only TCP; `cordon port` can publish a UDP port");
}

int ports_forward_all(struct strings words, const char *sandbox, struct error *err)
{
	int result = words.count ? begin_forwarding(sandbox, err) : 0;
	sigset_t all, usual;

	/* Signals are the job's, so none may come to these threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &usual);
	for (size_t i = 0; result == 0 && i < words.count; i++) {
		struct listener *listener = listen_here(parse_wanted(words.items[i]), err);

		if (listener)
			log_line("port %u is at 127.0.0.1:%u", listener->port, listener->host_port);
		result = listener ? thread_start(NULL, accept_all, listener, err) : -1;
	}
	pthread_sigmask(SIG_SETMASK, &usual, NULL);
	return result;
}

int command_port(struct options *options, struct error *err)
{
	const char *sandbox = options->operands.items[0];

	if (options->forward + options->remove + options->preview > 1)
		fatal("give only one of --forward, --preview and --remove");
	if (options->ttl_ms && !options->preview)
		fatal("--ttl is for --preview");
	if (options->operands.count == 1 &&
	    (options->forward || options->remove || options->preview))
		fatal("the port is missing");
	if (options->operands.count == 1)
		return list(options, err);

	const struct wanted wanted = parse_wanted(options->operands.items[1]);

	if (options->remove)
		return withdraw(sandbox, &wanted, err);
	if (options->preview)
		return preview(options, &wanted, err);
	if (!options->forward)
		return publish(options, &wanted, err);
	if (streq(wanted.protocol, "udp"))
		fatal("--forward carries only TCP; a UDP port can be published");
	return forward_port(sandbox, &wanted, err);
}
