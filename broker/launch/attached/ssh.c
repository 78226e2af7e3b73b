/* The ssh backend: an account on another machine, through the ssh command. Runs in a launcher. */
#include "broker/launch/attached/attach.h"
#include "broker/launch/program.h"

static int start_ssh(struct program *ssh, const struct launch *launch, struct error *err)
{
	/* These override the user's configuration, so that the far side gets nothing of ours. */
	const char *argv[] = { "ssh", "-T", "-oBatchMode=yes", "-oStrictHostKeyChecking=yes",
			       "-oForwardAgent=no", "-oForwardX11=no", "-oClearAllForwardings=yes",
			       "-oGSSAPIDelegateCredentials=no", "-oPermitLocalCommand=no",
			       "-oRemoteCommand=none", "-oConnectTimeout=20",
			       /* A master would outlive us, or end others' sessions with ours. */
			       "-oControlMaster=no", "-F", launch->ssh_config, "--", launch->target,
			       "sh", NULL };
	const char **config = &argv[COUNT(argv) - 6];

	if (!*launch->ssh_config)
		memmove(config, config + 2, 4 * sizeof(*config));
	return program_start(ssh, PROGRAM_SSH, argv,
			     (int[]){ PROGRAM_SOCKET, PROGRAM_SOCKET, PROGRAM_ERRORS }, 3, err);
}

static void run(struct launch *launch, struct error *cause)
{
	AUTO_PROGRAM struct program ssh = { 0 };
	struct attachment attachment;

	if (attach_init(&attachment, launch, cause) == 0 &&
	    launcher_keep_capabilities(0, cause) == 0 && start_ssh(&ssh, launch, cause) == 0) {
		attachment.fd = fd_take(&ssh.socket);
		attachment.demuxer.is_bypassed = true;
		if (attach_start(&attachment, true, cause) == 0) {
			attach_relay(&attachment);
			error_set(cause, ERR_UNAVAILABLE, "the connection ended");
		}
		attach_close(&attachment);
		program_reap(&ssh, SIGKILL);
		/* Without waiting, since a ProxyCommand may still have the pipe. */
		if (fd_set_nonblocking(ssh.errors) == 0)
			program_read_errors(&ssh);
	}
	if (*ssh.tail.text)
		error_set(cause, ERR_UNAVAILABLE, "%s", stderr_tail_text(&ssh.tail));
	error_prefix(cause, "ssh:%s", launch->target);
}

const struct backend_driver ssh_driver = { run };
