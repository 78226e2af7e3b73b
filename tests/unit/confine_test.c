/* The supervisor's confinement as whoever runs the tests. tests/system tries the live process. */
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/wire/service.h"
#include "supervisor/confine.h"
#include "tests/unit/unit.h"

static int try_open(void)
{
	return open("/", O_RDONLY) < 0 ? errno : 0;
}

static int try_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM, 0) < 0 ? errno : 0;
}

static int try_exec(void)
{
	execl("/bin/true", "true", NULL);
	return errno;
}

/* As a shell reports it. */
static int outcome(int (*attempt)(void), bool is_confined)
{
	struct error err;
	int status = -1;
	pid_t pid = fork();

	if (pid == 0 && dup2(service_make_empty_root(&err), STDIN_FILENO) < 0)
		_exit(255);
	if (pid == 0)
		_exit(is_confined && confine_supervisor("40000", &err) < 0 ? 255 : attempt());
	waitpid(pid, &status, 0);
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

START_TEST(a_confined_process_cannot_open_connect_or_exec)
{
	ck_assert_int_eq(outcome(try_open, true), EACCES);
	ck_assert_int_eq(outcome(try_socket, true), 128 + SIGSYS);
	ck_assert_int_eq(outcome(try_exec, true), 128 + SIGSYS);
	ck_assert_int_eq(outcome(try_open, false) | outcome(try_socket, false) |
				 outcome(try_exec, false),
			 0);
}
END_TEST

SUITE(a_confined_process_cannot_open_connect_or_exec)
