/* serve, policy check and key new. */
#include <stdio.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/key.h"
#include "cli/misc.h"
#include "cli/server.h"
#include "common/base/log.h"

/* llama-server's, so that its environment serves for us too. A flag wins. */
static void take_llama_variables(struct options *options)
{
	const struct {
		const char *name, **option;
	} variables[] = {
		{ "LLAMA_ARG_TOOLS", &options->tools },
		{ "LLAMA_ARG_TOOLS_RUNTIME", &options->tools_runtime },
		{ "LLAMA_ARG_CORS_ORIGINS", &options->cors_origins },
		{ "LLAMA_ARG_API_PREFIX", &options->api_prefix },
		{ "LLAMA_ARG_API_KEY", &options->api_key },
		{ "LLAMA_API_KEY", &options->api_key },
	};

	for (size_t i = 0; i < COUNT(variables); i++)
		*variables[i].option = *variables[i].option ?: env_text(variables[i].name);
}

/* The variable is inherited, so it may speak of some other process's output. */
static bool logs_to_journal(void)
{
	struct stat log;

	return fstat(STDERR_FILENO, &log) == 0 &&
	       streq(env_text("JOURNAL_STREAM") ?: "",
		     FORMAT("%llu:%llu", (unsigned long long)log.st_dev,
			    (unsigned long long)log.st_ino));
}

int command_serve(struct options *options, struct error *err)
{
	const char *host = options->host ?: "127.0.0.1", *words[7] = { "--serve" };
	bool needs_brackets = strchr(host, ':') && *host != '[';
	size_t count = 1;

	if (options->policy && options->policy_flag)
		fatal("--%s: only --host and --port may join --policy; put the rest in the file",
		      options->policy_flag);
	if (!options->policy)
		take_llama_variables(options);
	/* llama-server's status for a start that fails is 1. */
	if (options->tools || options->tools_runtime) {
		failure_status = 1;
		words[count++] = "--fail-with-1";
		words[count++] = "--try";
	}
	if (server_is_activated())
		words[count++] = "--activated";
	if (options->host || options->port) {
		words[count++] = "--listen";
		words[count++] = xasprintf(needs_brackets ? "[%s]:%s" : "%s:%s", host,
					   options->port ?: "7420");
	}
	if (!logs_to_journal() && setenv(LOG_TIMES_VARIABLE, "1", 1) < 0)
		return error_no_memory(err);
	server_become(options, CMD_SERVE, words);
}

int command_policy(struct options *options, struct error *err)
{
	if (!streq(options->operands.items[0], "check"))
		return error_set(err, ERR_INVALID, "usage: cordon policy check FILE");
	options->policy = options->operands.items[1];
	server_become(options, 0, (const char *[]){ "--check", NULL });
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
