/*
 * Requests are HTTP/1.0, to which a server may not send chunks: a body simply ends with the
 * connection, and no decoder for it has to live in the privileged executable.
 */
#include "broker/launch/docker/engine.h"

#include <stdio.h>
#include <sys/socket.h>

#include "broker/launch/directory.h"
#include "common/base/units.h"
#include "common/net/address.h"

#define TIMEOUT_MS (30 * SECOND_MS)
#define PING_TIMEOUT_MS (10 * SECOND_MS)
#define SERVICE_TIMEOUT_MS (30 * SECOND_MS)
#define REPLY_MAX (32 * MIB) /* a list of every sandbox that a server can have */
#define READ_SIZE (16 * KIB)

/* Docker 20.10 stops at 1.41, and 29.0 starts at 1.44. What we send means the same in each. */
#define MINOR_OLDEST 41
#define MINOR_NEWEST 44

void engine_reply_done(struct engine_reply *reply)
{
	fd_close(&reply->fd);
	buffer_done(&reply->body);
}

static int connect_engine(const struct engine *engine, uint64_t timeout_ms, struct error *err)
{
	const struct timeval timeout = { .tv_sec = (time_t)(timeout_ms / SECOND_MS) };
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct address address;

	if (address_of_socket_file(engine->socket, &address, err) < 0)
		return error_prefix(err, "the engine's socket");
	if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) == 0 &&
	    connect(fd, &address.any, address.size) == 0)
		return fd_take(&fd);
	error_sys(err, "cannot reach %s at %s", engine->is_podman ? "Podman" : "Docker",
		  engine->socket);
	if (engine->is_podman)
		return error_append(err, "; start `podman system service` there, or name no socket "
					 "and Cordon starts one");
	if (err->errnum == EACCES)
		return error_append(err,
				    "; join the socket's group, use a Cordon server, or use the "
				    "local backend (no --image)");
	return error_append(err,
			    "; start Docker, name its socket with DOCKER_HOST or `socket`, or use "
			    "the local backend (no --image)");
}

/* 1 if it read something, 0 at the end. */
static int read_more(struct engine_reply *reply, struct error *err)
{
	uint64_t timeout_ms = reply->request.timeout_ms ?: TIMEOUT_MS;
	uint8_t *room = buffer_reserve(&reply->body, READ_SIZE);

	if (!room || buffer_size(&reply->body) > REPLY_MAX)
		return error_set(err, ERR_UNAVAILABLE, "the engine's reply is too large");

	enum wait_result result =
		launcher_wait(&(struct pollfd){ reply->fd, POLLIN }, 1, now_ms() + timeout_ms,
			      reply->request.interruptible);

	if (result == WAIT_TIMED_OUT)
		return error_set(err, ERR_UNAVAILABLE, "the engine did not answer within %s",
				 QUANTITY(UNIT_MS, timeout_ms));
	if (result == WAIT_STOPPED)
		return launcher_stopped(err);

	ssize_t got = read(reply->fd, room, READ_SIZE);

	if (got < 0)
		return error_sys(err, "read from the engine");
	buffer_commit(&reply->body, (size_t)got);
	return got > 0;
}

static int read_headers(struct engine_reply *reply, struct error *err)
{
	const uint8_t *end;

	while (!(end = memmem(buffer_bytes(&reply->body), buffer_size(&reply->body), "\r\n\r\n",
			      4))) {
		int got = read_more(reply, err);

		if (got <= 0)
			return got < 0 ? -1 : error_set(err, ERR_UNAVAILABLE, "the engine hung up");
	}

	size_t size = (size_t)(end - buffer_bytes(&reply->body)) + 4;
	AUTO_FREE char *head = strndup((const char *)buffer_bytes(&reply->body), size);

	if (!head || !after_prefix(head, "HTTP/1.") || !strchr(head, ' '))
		return error_set(err, ERR_UNAVAILABLE,
				 "what answers on the engine's socket is not HTTP");

	long status = strtol(strchr(head, ' '), NULL, 10);
	const char *version = strcasestr(head, "\r\nApi-Version:");

	if (status < 100 || status > 999)
		return error_set(err, ERR_UNAVAILABLE, "the engine sent no status");
	reply->status = (int)status;
	if (version)
		sscanf(strchr(version, ':') + 1, "%15s", reply->api_version);
	reply->is_podmans = strcasestr(head, "\r\nLibpod-Api-Version:");
	buffer_consume(&reply->body, size);
	return 0;
}

int engine_open(const struct engine *engine, struct engine_request request,
		struct engine_reply *reply, struct error *err)
{
	const struct slice *archive = &request.archive;
	AUTO_ARENA struct arena arena = { 0 };
	AUTO_FREE char *body = request.body ? json_dumps(request.body, JSON_COMPACT) : strdup("");
	const char *text =
		!body ? NULL
		      : arena_printf(&arena,
				     "%s %s%s %s\r\nHost: docker\r\n%s"
				     "Content-Type: application/%s\r\n"
				     "Content-Length: %zu\r\n\r\n%s",
				     request.method,
				     request.is_podmans_own ? "/v4.0.0/libpod" : engine->version,
				     request.path,
				     request.upgrade ? "HTTP/1.1\r\nConnection: Upgrade\r\n"
						       "Upgrade: tcp"
						     : "HTTP/1.0",
				     request.header ?: "", archive->size ? "x-tar" : "json",
				     strlen(body) + archive->size, body);

	reply->request = request;
	if (!text)
		return error_no_memory(err);
	if ((reply->fd = connect_engine(engine, request.timeout_ms ?: TIMEOUT_MS, err)) < 0)
		return -1;
	/* One send each: the socket's timeout bounds it, and a short one counts as a failure. */
	if (send(reply->fd, text, strlen(text), MSG_NOSIGNAL) != (ssize_t)strlen(text) ||
	    (archive->size && send(reply->fd, archive->bytes, archive->size, MSG_NOSIGNAL) !=
				      (ssize_t)archive->size))
		return error_sys(err, "write to the engine");
	return read_headers(reply, err);
}

int engine_copy_some(struct engine_reply *reply, int file, struct error *err)
{
	if (write_all(file, buffer_bytes(&reply->body), buffer_size(&reply->body)) < 0)
		return error_sys(err, "keep the engine's reply");
	buffer_consume(&reply->body, buffer_size(&reply->body));
	return read_more(reply, err);
}

static int take_value(struct engine_reply *reply, size_t size, json_t **value, struct error *err)
{
	*value = json_loadb((const char *)buffer_bytes(&reply->body), size, JSON_ALLOW_NUL, NULL);
	buffer_consume(&reply->body, size);
	return *value ? 1
		      : error_set(err, ERR_UNAVAILABLE, "the engine's reply (%d) is not JSON",
				  reply->status);
}

int engine_next_value(struct engine_reply *reply, json_t **value, struct error *err)
{
	for (;;) {
		const uint8_t *start = buffer_bytes(&reply->body);
		const uint8_t *newline = memchr(start, '\n', buffer_size(&reply->body));

		if (newline)
			return take_value(reply, (size_t)(newline - start) + 1, value, err);

		int got = read_more(reply, err);

		if (got == 0 && buffer_size(&reply->body))
			return take_value(reply, buffer_size(&reply->body), value, err);
		if (got <= 0)
			return got;
	}
}

static int read_whole_value(struct engine_reply *reply, json_t **value, struct error *err)
{
	int got;

	while ((got = read_more(reply, err)) > 0)
		;
	return got < 0 ? -1 : take_value(reply, buffer_size(&reply->body), value, err);
}

int engine_refusal(struct engine_reply *reply, struct error *err)
{
	AUTO_JSON json_t *body = NULL;

	/* After a refused upgrade the connection stays open, so there is no end to read up to. */
	if ((reply->request.upgrade ? engine_next_value : read_whole_value)(reply, &body, err) < 0)
		return -1;
	return error_set(err, ERR_UNAVAILABLE, "the engine said: %s",
			 json_text_or(body, "message", "nothing"));
}

int engine_call(const struct engine *engine, struct engine_request request, json_t **answer,
		struct error *err)
{
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };

	if (engine_open(engine, request, &reply, err) < 0)
		return -1;
	if (reply.status >= 400)
		engine_refusal(&reply, err);
	else if (answer && read_whole_value(&reply, answer, err) < 0)
		return -1;
	return reply.status;
}

static int negotiate(struct engine *engine, struct error *err)
{
	const struct engine_request ping = { .method = "GET",
					     .path = "/_ping",
					     .interruptible = true,
					     .timeout_ms = PING_TIMEOUT_MS };
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };

	if (engine_open(engine, ping, &reply, err) < 0)
		return -1;

	const char *digits = after_prefix(reply.api_version, "1.");
	long minor = digits ? strtol(digits, NULL, 10) : 0;

	if (minor < MINOR_OLDEST)
		return error_set(err, ERR_UNAVAILABLE,
				 "the engine at %s has API \"%s\"; Cordon needs 1.%d (Docker "
				 "20.10) or later",
				 engine->socket, reply.api_version, MINOR_OLDEST);
	engine->is_podman = reply.is_podmans;
	snprintf(engine->version, sizeof(engine->version), "/v1.%d", (int)MIN(minor, MINOR_NEWEST));
	return 0;
}

/* Nothing reads the pipe once the service has started, and a full one must not stall it. */
static int unblock_errors(const void *context UNUSED, struct error *err)
{
	return fd_set_nonblocking(STDERR_FILENO) < 0 ? error_sys(err, "start Podman's service") : 0;
}

static int start_service(struct engine *engine, const struct launch *launch, struct error *err)
{
	char *directory = FORMAT(PODMAN_SERVICES_DIR "/%s.XXXXXX", LAUNCH_NAME(launch));
	uint64_t deadline_ms = now_ms() + SERVICE_TIMEOUT_MS;

	/* Its helpers leave files where it starts. */
	if (!mkdtemp(directory) || chdir(directory) < 0)
		return error_sys(err, "start Podman's service");
	engine->has_service = true;
	engine->service.prepare = unblock_errors;
	path_format(engine->podman_socket, "%s/socket", directory);

	const char *url = FORMAT("unix://%s", engine->podman_socket);
	const char *const argv[] = { "podman", "system", "service", "--time=0", url, NULL };

	/* Its standard error stays open, so that a later complaint does not kill it. */
	if (program_start(&engine->service, PROGRAM_PODMAN, argv, (int[]){ -1, -1, PROGRAM_ERRORS },
			  3, err) < 0)
		return -1;
	while (now_ms() < deadline_ms &&
	       program_wait(&engine->service, now_ms() + 5) == WAIT_TIMED_OUT)
		if (access(engine->podman_socket, F_OK) == 0) {
			/* It binds a moment before it listens. */
			poll(NULL, 0, 5);
			return 0;
		}
	return error_set(err, ERR_UNAVAILABLE, "`podman system service` did not start: %s",
			 stderr_tail_text(&engine->service.tail));
}

/* Podman has no daemon, so most hosts that have it have no socket for it. */
static int provide_podman(struct engine *engine, const struct launch *launch, struct error *err)
{
	const char *runtime_dir = geteuid() == 0 ? "/run" : getenv("XDG_RUNTIME_DIR");

	if (runtime_dir &&
	    path_format(engine->podman_socket, "%s/podman/podman.sock", runtime_dir) == 0 &&
	    access(engine->podman_socket, W_OK) == 0)
		return 0;
	return start_service(engine, launch, err);
}

int engine_init(struct engine *engine, const struct launch *launch, struct error *err)
{
	*engine =
		(struct engine){ .socket = *launch->socket ? launch->socket : engine->podman_socket,
				 .is_podman = backend_is_podman(launch->backend) };
	if (!*launch->socket && provide_podman(engine, launch, err) < 0)
		return -1;
	return negotiate(engine, err);
}

void engine_done(struct engine *engine)
{
	if (!engine->has_service)
		return;
	program_reap(&engine->service, SIGTERM);
	program_done(&engine->service);
	*strrchr(engine->podman_socket, '/') = '\0';
	directory_remove(engine->podman_socket, &(struct error){ 0 });
}
