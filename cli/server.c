#include "cli/server.h"

#include "cli/client.h"
#include "cli/flags_policy.h"

static struct private_broker broker;

static bool uses_server(const struct options *options)
{
	char engine[PATH_MAX];
	struct error reported_later;

	if (env_text("CORDON_URL"))
		return true;
	if (options->policy || access(SYSTEM_SOCKET, W_OK) < 0 ||
	    flags_engine_socket(engine, &reported_later) < 0 || access(engine, W_OK) == 0)
		return false;
	/* An image needs the server's engine. Without one, a flag can ask for a local sandbox. */
	return options->image || (geteuid() != 0 && !options->own_policy_flag && !options->dry_run);
}

int server_choose(const struct options *options, bool *is_remote, struct error *err)
{
	const char *own = options->own_policy_flag;
	const char *local = options->policy ? "policy" : options->dry_run ? "dry-run" : own;

	*is_remote = uses_server(options);
	if (*is_remote && local)
		return error_set(err, ERR_DENIED,
				 "--%s: this would run on a server, whose own policy decides that; "
				 "%s to run it here",
				 local,
				 env_text("CORDON_URL") ? "unset CORDON_URL" : "leave out --image");
	if (options->policy && own)
		return error_set(err, ERR_DENIED, "--%s: with --policy, only the file decides that",
				 own);
	if (options->profile && !options->policy && !*is_remote)
		return error_set(err, ERR_INVALID,
				 "--profile: it needs --policy FILE or CORDON_URL");
	return 0;
}

struct private_broker *server_start_private(const struct options *options, unsigned command,
					    struct error *err)
{
	if (broker_start_private(options, command, &broker, err) < 0)
		return NULL;
	client_use(broker.url);
	return &broker;
}

bool server_stop_private(void)
{
	bool was_sound = broker.pid <= 0 || broker_stop_private(&broker);

	broker.pid = 0;
	return was_sound;
}
