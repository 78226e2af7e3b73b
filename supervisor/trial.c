#include "supervisor/trial.h"

#include "common/base/io.h"
#include "common/net/address.h"
#include "common/wire/service.h"
#include "supervisor/confine.h"

/* Made beforehand, so that connect is tried on its own and not by way of socket. */
static int caller;
static struct address address = { .any.sa_family = AF_UNIX, .size = sizeof(address.local) };

static int attempt(const char *action)
{
	static const char *const again[] = { "cordon-supervisor", TRIAL_FLAG, "nothing", "0",
					     NULL };

	if (streq(action, "open"))
		return open("/dev/null", O_RDONLY | O_CLOEXEC);
	if (streq(action, "socket"))
		return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (streq(action, "connect"))
		return connect(caller, &address.any, address.size);
	if (streq(action, "exec"))
		return execve("/proc/self/exe", unconst(again), (char *[]){ NULL });
	/* So that a misspelt action cannot pass for a refused one. */
	return 0;
}

/* Given only a family, bind picks an abstract name, which an empty root does not hide. */
static int prepare(struct error *err)
{
	int listener;

	if (geteuid() == 0 && dup2(service_make_empty_root(err), STDIN_FILENO) < 0)
		return -1;
	if (attempt("open") < 0 || (listener = attempt("socket")) < 0 ||
	    (caller = attempt("socket")) < 0 ||
	    bind(listener, &address.any, sizeof(address.any.sa_family)) < 0 ||
	    listen(listener, 1) < 0 || getsockname(listener, &address.any, &address.size) < 0)
		return error_sys(err, "prepare the trial");
	return 0;
}

int trial_run(char **args, struct error *err)
{
	/* The exec has worked. */
	if (streq(args[0], "nothing"))
		_exit(0);
	if (prepare(err) < 0 || confine_supervisor(args[1], err) < 0)
		return -1;
	write_all(STDOUT_FILENO, TRIAL_READY, strlen(TRIAL_READY));
	_exit(attempt(args[0]) < 0 ? errno : 0);
}
