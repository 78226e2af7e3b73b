/* serve, policy check and key new. */
#include <stdio.h>

#include "supervisor/cli/broker.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/key.h"

static bool has_sandbox_flags(const struct options *options)
{
	const struct limits *limits = &options->limits;

	return options->image || options->cwd || options->user || options->seccomp ||
	       options->api_key || limits->memory || limits->millicpus || limits->pids ||
	       limits->disk || options->timeout_ms || options->max_output || options->env.count ||
	       options->mounts.count;
}

int command_serve(struct options *options, struct error *err)
{
	const char *host = options->host ?: "127.0.0.1";
	bool needs_brackets = strchr(host, ':') && *host != '[';
	char address[PATH_MAX];

	if (options->policy && has_sandbox_flags(options))
		return error_set(
			err, ERR_INVALID,
			"--policy: only --host and --port may join it; put the rest in the file");
	path_format(address, needs_brackets ? "[%s]:%s" : "%s:%s", host, options->port ?: "7420");

	const char *listen[] = { options->host || options->port ? "--listen" : NULL, address,
				 NULL };

	return broker_become(options, CMD_SERVE, "--serve", listen, err);
}

int command_policy(struct options *options, struct error *err)
{
	if (!streq(options->operands.items[0], "check"))
		return error_set(err, ERR_INVALID, "usage: cordon policy check FILE");
	options->policy = options->operands.items[1];
	return broker_become(options, 0, "--check", (const char *[]){ NULL }, err);
}

int command_key(struct options *options, struct error *err)
{
	struct key_text key = key_generate();

	if (!streq(options->operands.items[0], "new"))
		return error_set(err, ERR_INVALID, "usage: cordon key new");
	printf("key:  %s\nhash: %s\n", key.text, key_hash(key.text).text);
	if (isatty(STDOUT_FILENO))
		printf("\nThe key is for CORDON_KEY, and the hash for the tenant's `keys` in the "
		       "policy.\n");
	return 0;
}
