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
#define HEAD_MAX (64 * KIB)
#define READ_SIZE (16 * KIB)
#define SLOW_WORK_STEP_MS (5 * SECOND_MS)

/* Docker 20.10 stops at 1.41, and 29.0 starts at 1.44. What we send means the same in each. */
#define MINOR_OLDEST 41
#define MINOR_NEWEST 44

void engine_reply_done(struct engine_reply *reply)
{
	fd_close(&reply->fd);
	free(reply->head);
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

static enum wait_result await_bytes(const struct engine_reply *reply)
{
	const struct engine_request *request = &reply->request;
	uint64_t deadline_ms = now_ms() + request->timeout_ms;

	for (;;) {
		uint64_t step_ms = request->slow_work ? now_ms() + SLOW_WORK_STEP_MS : UNLIMITED;
		enum wait_result result =
			launcher_wait(&(struct pollfd){ reply->fd, POLLIN }, 1,
				      MIN(step_ms, deadline_ms), request->interruptible);

		if (result != WAIT_TIMED_OUT || now_ms() >= deadline_ms)
			return result;
		launcher_still_working(request->slow_work);
	}
}

int engine_read(struct engine_reply *reply, struct error *err)
{
	uint64_t timeout_ms = reply->request.timeout_ms;
	uint8_t *room = buffer_reserve(&reply->body, READ_SIZE);

	if (!room || buffer_size(&reply->body) > (reply->head ? REPLY_MAX : HEAD_MAX))
		return error_set(err, ERR_UNAVAILABLE, "the engine's reply is too large");

	enum wait_result result = await_bytes(reply);

	if (result == WAIT_TIMED_OUT)
		return error_set(err, ERR_UNAVAILABLE, "the engine did not answer within %s",
				 QUANTITY(UNIT_MS, timeout_ms));
	if (result == WAIT_STOPPED)
		return launcher_stopped(err);

	/* What follows an upgrade's headers is left for whoever gets the connection. */
	ssize_t got = read(reply->fd, room, reply->request.upgrade && !reply->head ? 1 : READ_SIZE);

	if (got < 0)
		return error_sys(err, "read from the engine");
	buffer_commit(&reply->body, (size_t)got);
	return got > 0;
}

/* Reads until `body` has the mark, or to its end. Returns the size up to there, or -1. */
static ssize_t read_through(struct engine_reply *reply, const char *mark, struct error *err)
{
	for (;;) {
		struct slice held = buffer_slice(&reply->body);
		const uint8_t *at = mark ? memmem(held.bytes, held.size, mark, strlen(mark)) : NULL;

		if (at)
			return at + strlen(mark) - held.bytes;

		int got = engine_read(reply, err);

		if (got <= 0)
			return got < 0 ? -1 : (ssize_t)held.size;
	}
}

static int read_head(struct engine_reply *reply, struct error *err)
{
	ssize_t size = read_through(reply, "\r\n\r\n", err);
	const char *bytes = (const char *)buffer_bytes(&reply->body);

	if (size < 0)
		return -1;
	if (!memmem(bytes, (size_t)size, "\r\n\r\n", 4))
		return error_set(err, ERR_UNAVAILABLE, "the engine hung up");
	reply->head = strndup(bytes, (size_t)size);
	if (!reply->head || !after_prefix(reply->head, "HTTP/1.") || !strchr(reply->head, ' '))
		return error_set(err, ERR_UNAVAILABLE,
				 "what answers on the engine's socket is not HTTP");

	long status = strtol(strchr(reply->head, ' '), NULL, 10);

	if (status < 100 || status > 999)
		return error_set(err, ERR_UNAVAILABLE, "the engine sent no status");
	reply->status = (int)status;
	buffer_consume(&reply->body, (size_t)size);
	return 0;
}

/* Of one line, or of the whole body. Returns as engine_next_value() does. */
static int read_value(struct engine_reply *reply, bool is_line, json_t **value, struct error *err)
{
	ssize_t size = read_through(reply, is_line ? "\n" : NULL, err);

	if (size < 0 || (size == 0 && is_line))
		return (int)size;
	*value = json_loadb((const char *)buffer_bytes(&reply->body), (size_t)size, JSON_ALLOW_NUL,
			    NULL);
	buffer_consume(&reply->body, (size_t)size);
	return *value ? 1
		      : error_set(err, ERR_UNAVAILABLE, "the engine's reply (%d) is not JSON",
				  reply->status);
}

int engine_next_value(struct engine_reply *reply, json_t **value, struct error *err)
{
	return read_value(reply, true, value, err);
}

/* After a refused upgrade the connection stays open, and Docker's reason is a line of plain text.
 */
static int read_refusal(struct engine_reply *reply, struct error *err)
{
	ssize_t size = read_through(reply, reply->request.upgrade ? "\n" : NULL, err);
	const char *bytes = (const char *)buffer_bytes(&reply->body);

	if (size < 0)
		return -1;

	AUTO_JSON json_t *refusal = json_loadb(bytes, (size_t)size, JSON_ALLOW_NUL, NULL);
	char *line = FORMAT("%.*s", (int)MIN(size, ERROR_MESSAGE_MAX), bytes);

	line[strcspn(line, "\r\n")] = '\0';
	return error_set(err, ERR_UNAVAILABLE, "the engine said: %s",
			 json_text_or(refusal, "message", *line ? line : "nothing"));
}

static int send_request(const struct engine *engine, int fd, const struct engine_request *request,
			struct error *err)
{
	AUTO_BUFFER struct buffer text = { 0 };
	AUTO_FREE char *json = json_dumps(request->body, JSON_COMPACT);
	struct slice body = json ? slice_of_text(json) : request->archive;
	const char *version = request->is_podmans_own ? "/v4.0.0/libpod" : engine->version;
	const char *protocol =
		request->upgrade ? "1.1\r\nConnection: Upgrade\r\nUpgrade: tcp" : "1.0";

	if ((request->body && !json) ||
	    buffer_printf(&text,
			  "%s %s%s HTTP/%s\r\nHost: docker\r\n%s"
			  "Content-Type: application/%s\r\nContent-Length: %zu\r\n\r\n",
			  request->method, version, request->path, protocol, request->header ?: "",
			  request->archive.size ? "x-tar" : "json", body.size) < 0 ||
	    buffer_append(&text, body.bytes, body.size) < 0)
		return error_no_memory(err);
	/* One send: the socket's timeout bounds it, and a short one counts as a failure. */
	if (send(fd, buffer_bytes(&text), buffer_size(&text), MSG_NOSIGNAL) !=
	    (ssize_t)buffer_size(&text))
		return error_sys(err, "write to the engine");
	return 0;
}

int engine_open(const struct engine *engine, struct engine_request request,
		struct engine_reply *reply, struct error *err)
{
	request.timeout_ms = request.timeout_ms ?: TIMEOUT_MS;
	reply->request = request;
	if ((reply->fd = connect_engine(engine, request.timeout_ms, err)) < 0 ||
	    send_request(engine, reply->fd, &request, err) < 0 || read_head(reply, err) < 0)
		return -1;
	if (request.upgrade ? reply->status == 101 : reply->status < 400)
		return 0;
	return read_refusal(reply, err);
}

int engine_connect(const struct engine *engine, struct engine_request request, struct error *err)
{
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };

	return engine_open(engine, request, &reply, err) < 0 ? -1 : fd_take(&reply.fd);
}

int engine_call(const struct engine *engine, struct engine_request request, json_t **answer,
		struct error *err)
{
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };

	if (engine_open(engine, request, &reply, err) < 0)
		return reply.status ?: -1;
	return answer && read_value(&reply, false, answer, err) < 0 ? -1 : reply.status;
}

static int negotiate(struct engine *engine, struct error *err)
{
	const struct engine_request ping = { "GET", "/_ping", .interruptible = true,
					     .timeout_ms = PING_TIMEOUT_MS };
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };
	char version[16] = "";
	struct ucred peer;

	if (engine_open(engine, ping, &reply, err) < 0 && !reply.status)
		return -1;
	sscanf(strcasestr(reply.head, "\r\nApi-Version:") ?: "", "%*[^:]:%15s", version);

	const char *digits = after_prefix(version, "1.");
	long minor = digits ? strtol(digits, NULL, 10) : 0;

	if (minor < MINOR_OLDEST)
		return error_set(err, ERR_UNAVAILABLE,
				 "the engine at %s has API \"%s\"; Cordon needs 1.%d (Docker "
				 "20.10) or later",
				 engine->socket, version, MINOR_OLDEST);
	engine->is_podman = strcasestr(reply.head, "\r\nLibpod-Api-Version:");
	engine->is_ours = getsockopt(reply.fd, SOL_SOCKET, SO_PEERCRED, &peer,
				     &(socklen_t){ sizeof(peer) }) == 0 &&
			  peer.uid == geteuid() && peer.uid != 0;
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
	path_format(engine->service_dir, "%s", directory);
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
	program_reap(&engine->service, SIGTERM);
	program_done(&engine->service);
	if (*engine->service_dir)
		directory_remove(engine->service_dir, &(struct error){ 0 });
}
