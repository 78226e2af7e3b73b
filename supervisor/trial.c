#include "supervisor/trial.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/io.h"
#include "common/wire/service.h"
#include "supervisor/confine.h"

/* Made beforehand, so that connect is tried on its own and not by way of socket. */
static int listener, caller;
static struct sockaddr_un address = { .sun_family = AF_UNIX };
static socklen_t address_size = sizeof(address);

static int try_open(void)
{
	return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

static int try_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

static int try_connect(void)
{
	return connect(caller, (struct sockaddr *)&address, address_size);
}

static int try_exec(void)
{
	return execve(
		"/proc/self/exe",
		unconst((const char *[]){ "cordon-supervisor", TRIAL_FLAG, "nothing", "0", NULL }),
		(char *[]){ NULL });
}

static const struct {
	const char *name;
	int (*run)(void);
} actions[] = {
	{ "open", try_open },
	{ "socket", try_socket },
	{ "connect", try_connect },
	{ "exec", try_exec },
};

/* Given only a family, bind picks an abstract name, which an empty root does not hide. */
static int prepare(struct error *err)
{
	if (geteuid() == 0 && dup2(service_make_empty_root(err), STDIN_FILENO) < 0)
		return -1;
	if (try_open() < 0 || (listener = try_socket()) < 0 || (caller = try_socket()) < 0 ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address.sun_family)) < 0 ||
	    listen(listener, 1) < 0 ||
	    getsockname(listener, (struct sockaddr *)&address, &address_size) < 0)
		return error_sys(err, "prepare the trial");
	return 0;
}

int trial_run(char **args, struct error *err)
{
	/* try_exec() has worked. */
	if (streq(args[0], "nothing"))
		_exit(0);
	for (size_t i = 0; i < COUNT(actions); i++) {
		if (!streq(args[0], actions[i].name))
			continue;
		if (prepare(err) < 0 || confine_supervisor(args[1], err) < 0)
			return -1;
		write_all(STDOUT_FILENO, TRIAL_READY, strlen(TRIAL_READY));
		_exit(actions[i].run() < 0 ? errno : 0);
	}
	return error_set(err, ERR_INVALID, "there is no trial of %.64s", args[0]);
}
