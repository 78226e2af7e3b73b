/* The engine's client, on replies that a child process serves. */
#include <sys/socket.h>
#include <sys/wait.h>

#include "broker/launch/docker/engine.h"
#include "common/base/io.h"
#include "common/net/address.h"
#include "tests/unit/unit.h"

static _Noreturn void answer_once(int listener, const char *reply)
{
	int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	char request[KIB];

	_exit(read(fd, request, sizeof(request)) <= 0 || write_all(fd, reply, strlen(reply)) < 0);
}

static int status_read_from(const char *reply)
{
	const struct engine_request request = { .method = "GET", .path = "/info" };
	AUTO_FD int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	AUTO_FREE char *directory = getcwd(NULL, 0);
	struct address address;
	char path[PATH_MAX];
	struct error err;

	path_format(path, "%s/engine", directory);
	ck_assert_int_eq(address_of_socket_file(path, &address, &err), 0);
	ck_assert(bind(listener, &address.any, address.size) == 0 && listen(listener, 1) == 0);
	if (fork() == 0)
		answer_once(listener, reply);

	int status = engine_call(&(struct engine){ .socket = path }, request, NULL, &err);

	ck_assert(wait(NULL) > 0 && unlink(path) == 0);
	return status;
}

START_TEST(a_status_has_three_digits)
{
	enter_scratch_directory();
	ck_assert_int_eq(status_read_from("HTTP/1.0 200 OK\r\n\r\n"), 200);
	ck_assert_int_eq(status_read_from("HTTP/1.0 404 Not Found\r\n\r\n{}"), 404);
	ck_assert_int_eq(status_read_from("HTTP/1.0 99 OK\r\n\r\n"), -1);
	ck_assert_int_eq(status_read_from("HTTP/1.0 1200 OK\r\n\r\n"), -1);
	ck_assert_int_eq(status_read_from("HTTP/1.0 4294967496 OK\r\n\r\n"), -1);
}
END_TEST

SUITE(a_status_has_three_digits)
