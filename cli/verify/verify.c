/* `cordon verify`: tries each of a profile's protections, and trusts no report of them. */

#include "cli/verify/verify.h"
#include "cli/commands.h"
#include "cli/key.h"
#include "cli/sandbox.h"
#include "cli/server.h"

/* Those that need a sandbox of their own come late, so that the others can share the first. */
static const struct check {
	const char *name;
	const char *attempt;   /* for the probe to make first; or NULL */
	check_function *run;   /* or NULL */
	const char *if_remote; /* why `run` is skipped on a server that we did not start */
} checks[] = {
	{ "user", "user" },
	{ "capabilities", "capabilities" },
	{ "seccomp", "seccomp" },
	{ "read_only_root", "root" },
	{ "network", "interfaces", check_listener,
	  "a client cannot listen on the server's loopback" },
	{ "engine_socket", NULL, check_engine_socket },
	{ "host_home", NULL, check_host_home,
	  "a client cannot know the server's home directories" },
	{ "environment", NULL, check_environment,
	  "a client cannot plant a variable in the server's environment" },
	{ "timeout", NULL, check_timeout },
	{ "memory", NULL, check_memory },
	{ "pids", NULL, check_pids },
	{ "disk", NULL, check_disk },
	{ "supervisor", NULL, check_supervisor },
};

static uint64_t limit_of(const json_t *sandbox, const char *name)
{
	const json_t *limit = json_object_get(json_object_get(sandbox, "limits"), name);

	return json_is_null(limit) ? UNLIMITED : (uint64_t)json_integer_value(limit);
}

static int run_checks(struct verification *run, struct error *err)
{
	/* A profile that cannot run the probe gets one message, not a failure for each check. */
	if (probing_enter(run, AS_IT_IS, err) < 0)
		return -1;

	AUTO_JSON json_t *first = probing_exec(run, (const char *[]){ "user", NULL }, 0, err);
	AUTO_JSON json_t *subject = json_incref(run->sandbox);

	if (!first)
		return -1;
	run->limits = (struct limits){ .memory = limit_of(subject, "memory"),
				       .pids = limit_of(subject, "pids"),
				       .disk = limit_of(subject, "disk") };
	for (const struct check *check = checks; check < checks + COUNT(checks); check++) {
		if (check->attempt)
			probing_try(run, AS_IT_IS, (const char *[]){ check->attempt, NULL });
		if (check->if_remote && !run->broker)
			report_add(UNTRIED, "%s", check->if_remote);
		else if (check->run)
			check->run(run);
		report_conclude(check->name, !run->options->json);
	}
	return report_print_end(subject, run->options->json);
}

static int start_server(struct verification *run, struct error *err)
{
	/* It also refuses a profile that isolates nothing, before anything attaches to a target. */
	AUTO_JSON json_t *settings = server_settings(run->options, err);
	const char *socket = json_text_or(json_object_get(settings, "launch"), "socket", NULL);

	if (!settings)
		return -1;
	if (setenv(PLANTED_NAME, key_generate().text, 1) < 0)
		return error_no_memory(err);
	run->engine_socket = socket ? xasprintf("%s", socket) : NULL;
	run->broker = server_start_private(run->options, CMD_RUN, STDERR_FILENO, err);
	return run->broker < 0 ? -1 : 0;
}

int command_verify(struct options *options, struct error *err)
{
	struct verification run = { options };
	bool is_remote = server_is_remote(options);
	int status = is_remote || start_server(&run, err) == 0 ? run_checks(&run, err) : -1;

	sandbox_close(&run.sandbox);
	if (status < 0 && after_prefix(err->message, "tools:"))
		error_append(err, "; verify uploads a program and runs it, so give it a copy of "
				  "the profile without `tools`, which changes no isolation");
	return status;
}
