#include "cli/broker.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "cli/flags_policy.h"
#include "common/base/log.h"
#include "common/base/process.h"

#define EXTRA_MAX 8
#define SYSTEMD_FIRST_FD 3

struct invocation {
	char path[PATH_MAX];
	const char *argv[5 + EXTRA_MAX];
	int policy_fd;
};

static int prepare(struct invocation *invocation, const struct options *options, unsigned command,
		   const char *mode, const char *const *extra, struct error *err)
{
	const char **argv = invocation->argv;

	*argv++ = "cordon-setup";
	*argv++ = mode;
	if (options->policy) {
		*argv++ = "--policy";
		*argv++ = options->policy;
	}
	for (size_t i = 0; i < EXTRA_MAX && extra[i]; i++)
		*argv++ = extra[i];
	*argv = NULL;

	if (process_sibling("cordon-setup", invocation->path, err) < 0)
		return -1;
	if (!options->policy)
		invocation->policy_fd = flags_policy_open(options, command, err);
	else if ((invocation->policy_fd = open(options->policy, O_RDONLY | O_CLOEXEC)) < 0)
		error_sys(err, "open the policy %s", options->policy);
	return invocation->policy_fd < 0 ? -1 : 0;
}

bool broker_is_activated(void)
{
	return strtol(getenv("LISTEN_PID") ?: "", NULL, 10) == getpid() &&
	       streq(getenv("LISTEN_FDS") ?: "", "1");
}

int broker_become(const struct options *options, unsigned command, const char *mode,
		  const char *const *extra, struct error *err)
{
	struct invocation invocation;

	if (prepare(&invocation, options, command, mode, extra, err) < 0)
		return -1;

	const int fds[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, invocation.policy_fd,
			    SYSTEMD_FIRST_FD };

	if (process_prepare_child(fds, COUNT(fds) - !broker_is_activated()) == 0)
		execv(invocation.path, unconst(invocation.argv));
	return error_sys(err, "run %s", invocation.path);
}

/*
 * A socket file that is removed at once, and reached through a descriptor instead. So no other user
 * can connect, no key is needed, and nothing is left behind if we are killed.
 */
static int listen_in_private(struct private_broker *broker, struct error *err)
{
	AUTO_FD int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const char *temporary = getenv("TMPDIR");
	char directory[PATH_MAX];

	if (path_format(directory, "%s/cordon-XXXXXX",
			temporary && *temporary ? temporary : "/tmp") < 0 ||
	    !mkdtemp(directory))
		return error_sys(err, "make %s", directory);

	AUTO_FD int dir = open(directory, O_PATH | O_CLOEXEC);
	int handle = -1;

	/* By way of the descriptor, since a socket's path is short and TMPDIR may be long. */
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/socket", dir);
	if (listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	    listen(listener, 16) == 0)
		handle = open(address.sun_path, O_PATH | O_CLOEXEC);
	if (handle < 0)
		error_sys(err, "make a socket in %s", directory);
	unlink(address.sun_path);
	rmdir(directory);
	snprintf(broker->url, sizeof(broker->url), "unix:/proc/self/fd/%d", handle);
	return handle < 0 ? -1 : fd_take(&listener);
}

int broker_start_private(const struct options *options, unsigned command,
			 struct private_broker *broker, struct error *err)
{
	struct invocation invocation;
	int lifeline[2];

	/* Anything but a local sandbox can take longer to start than an MCP client waits. */
	bool tries_first = command == CMD_MCP && !options->policy && !options->image &&
			   !options->backend && !options->tools_runtime && !options->docker;

	if (prepare(&invocation, options, command, "--private",
		    (const char *[]){ tries_first ? "--try" : NULL, NULL }, err) < 0)
		return -1;

	AUTO_FD int policy = invocation.policy_fd;
	AUTO_FD int listener = listen_in_private(broker, err);

	if (listener < 0)
		return -1;
	if (pipe2(lifeline, O_CLOEXEC) < 0)
		return error_sys(err, "make a pipe");

	const int fds[] = { -1, -1, STDERR_FILENO, policy, listener, lifeline[0] };

	broker->lifeline = lifeline[1];
	broker->pid = process_spawn(invocation.path, invocation.argv, (const char *const *)environ,
				    fds, COUNT(fds), err);
	close(lifeline[0]);
	return broker->pid < 0 ? -1 : 0;
}

bool broker_stop_private(struct private_broker *broker)
{
	int status = 0;

	fd_close(&broker->lifeline);
	waitpid(broker->pid, &status, 0);
	return !WIFEXITED(status) || WEXITSTATUS(status) != EXIT_REFUSED;
}
