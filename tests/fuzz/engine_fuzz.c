/* An engine's HTTP reply, which a thread serves on a socket in a directory of our own. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/socket.h>

#include "broker/launch/docker/engine.h"
#include "broker/launch/launcher.h"
#include "common/net/address.h"
#include "tests/fuzz/fuzz.h"

static struct {
	char directory[PATH_MAX], socket[PATH_MAX];
	int listener;
	struct slice reply;
	sem_t has_answered;
} mock;

static void *serve(void *context UNUSED)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	for (;;) {
		AUTO_FD int fd = accept4(mock.listener, NULL, NULL, SOCK_CLOEXEC);
		char request[KIB];

		must(fd >= 0);
		send(fd, mock.reply.bytes, mock.reply.size, MSG_NOSIGNAL);
		shutdown(fd, SHUT_WR);
		/* Closing with the request unread would reset the connection. */
		while (read(fd, request, sizeof(request)) > 0)
			;
		sem_post(&mock.has_answered);
	}
	return NULL;
}

static void mock_remove(void)
{
	unlink(mock.socket);
	rmdir(mock.directory);
}

/* A broker that never says stop. It takes its descriptor's number before any file can. */
__attribute__((constructor)) static void mock_broker(void)
{
	int control[2];

	must(pipe(control) == 0 && dup2(control[0], LAUNCHER_FD_CONTROL) >= 0);
}

static void mock_start(void)
{
	struct address address;
	struct error err;
	pthread_t thread;

	path_format(mock.directory, "%s/cordon-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	must(mkdtemp(mock.directory) && atexit(mock_remove) == 0);
	path_format(mock.socket, "%s/engine", mock.directory);
	must(address_of_socket_file(mock.socket, &address, &err) == 0);
	mock.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	must(bind(mock.listener, &address.any, address.size) == 0 && listen(mock.listener, 1) == 0);
	must(sem_init(&mock.has_answered, 0, 0) == 0);
	must(pthread_create(&thread, NULL, serve, NULL) == 0);
}

static struct slice sent_body(void)
{
	const uint8_t *gap = memmem(mock.reply.bytes, mock.reply.size, "\r\n\r\n", 4);

	must(gap);
	return slice_from(mock.reply, (size_t)(gap - mock.reply.bytes) + 4);
}

static long sent_status(void)
{
	AUTO_FREE char *text = strndup((const char *)mock.reply.bytes, mock.reply.size);

	must(text && strchr(text, ' '));
	return strtol(strchr(text, ' '), NULL, 10);
}

static void check_is_sent(const json_t *value, struct slice text)
{
	AUTO_JSON json_t *sent =
		json_loadb((const char *)text.bytes, text.size, JSON_ALLOW_NUL, NULL);

	must(json_equal(value, sent));
}

static void read_as_ping(void)
{
	struct engine engine;
	struct error err;

	/* The version goes into every later request's path. */
	if (engine_init(&engine, &(struct launch){ .socket = mock.socket }, &err) == 0)
		must(after_prefix(engine.version, "/v1.") && strlen(engine.version) == 6);
	engine_done(&engine);
}

static void read_as_call(void)
{
	const struct engine_request request = { .method = "GET", .path = "/info" };
	AUTO_JSON json_t *answer = NULL;
	struct error err = { 0 };
	int status = engine_call(&(struct engine){ .socket = mock.socket }, request, &answer, &err);

	must(status == -1 || (status >= 100 && status <= 999 && status == sent_status()));
	if (status >= 100 && status < 400)
		check_is_sent(answer, sent_body());
	else
		must(!answer && *err.message);
}

static void read_as_stream(void)
{
	const struct engine_request request = { .method = "POST", .path = "/" };
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };
	struct error err;
	json_t *value;

	if (engine_open(&(struct engine){ .socket = mock.socket }, request, &reply, &err) < 0)
		return;
	for (struct slice left = sent_body(); engine_next_value(&reply, &value, &err) > 0;) {
		const uint8_t *end = memchr(left.bytes, '\n', left.size);
		size_t size = end ? (size_t)(end - left.bytes) + 1 : left.size;

		check_is_sent(value, (struct slice){ left.bytes, size });
		json_decref(value);
		left = slice_from(left, size);
	}
}

static void read_as_upgrade(void)
{
	const struct engine_request request = { .method = "POST", .path = "/", .upgrade = true };
	AUTO_BUFFER struct buffer rest = { 0 };
	struct error err;
	AUTO_FD int fd = engine_connect(&(struct engine){ .socket = mock.socket }, request, &err);

	if (fd < 0)
		return;
	must(sent_status() == 101 && read_all(fd, &rest, mock.reply.size) == 0);
	must(same_bytes(buffer_slice(&rest), sent_body()));
}

void fuzz(struct slice input, struct arena *arena UNUSED)
{
	static void (*const readers[])(void) = { read_as_ping, read_as_call, read_as_stream,
						 read_as_upgrade };

	if (!*mock.socket)
		mock_start();
	mock.reply = input;
	for (size_t i = 0; i < COUNT(readers); i++) {
		readers[i]();
		while (sem_wait(&mock.has_answered) < 0)
			;
	}
}
