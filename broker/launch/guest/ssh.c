/* The ssh backend: an account on another machine, through the ssh command. Runs in a launcher. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "broker/launch/guest/visit.h"

static pid_t start_ssh(const struct launch *launch, int stream, int errors)
{
	/* These override the user's configuration, which must lend the far side nothing of ours. */
	const char *argv[] = { "ssh", "-T", "-oBatchMode=yes", "-oStrictHostKeyChecking=yes",
			       "-oForwardAgent=no", "-oForwardX11=no", "-oClearAllForwardings=yes",
			       "-oGSSAPIDelegateCredentials=no", "-oPermitLocalCommand=no",
			       "-oRemoteCommand=none", "-oConnectTimeout=20",
			       /* A shared connection's master would outlive us, or end others'
				  sessions with ours. */
			       "-oControlMaster=no", "-F", launch->ssh_config, "--", launch->target,
			       "sh", NULL };
	const char **config = &argv[COUNT(argv) - 6];

	if (!*launch->ssh_config)
		memmove(config, config + 2, 4 * sizeof(*config));
	return launcher_spawn(argv, stream, errors);
}

static void run(struct launch *launch, struct error *cause)
{
	struct visit visit;
	int pair[2], errors[2];

	if (visit_init(&visit, launch, cause) < 0)
		return;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ||
	    pipe2(errors, O_CLOEXEC) < 0) {
		error_sys(cause, "start ssh");
		return;
	}

	pid_t ssh = start_ssh(launch, pair[1], errors[1]);

	close(pair[1]);
	close(errors[1]);
	visit.fd = pair[0];
	visit.demuxer.is_bypassed = true;
	if (visit_deliver(&visit, (struct slice){ 0 }, cause) == 0) {
		visit_relay(&visit);
		error_set(cause, ERR_UNAVAILABLE, "the connection ended");
	}
	visit_hang_up(&visit);
	if (ssh > 0) {
		kill(ssh, SIGKILL);
		waitpid(ssh, NULL, 0);
	}
	stderr_tail_read(&visit.demuxer.words, errors[0]);
	if (*visit.demuxer.words.text)
		error_set(cause, ERR_UNAVAILABLE, "%s", stderr_tail_text(&visit.demuxer.words));
	error_prefix(cause, "ssh:%s", launch->target);
}

const struct backend_driver ssh_driver = { run };
