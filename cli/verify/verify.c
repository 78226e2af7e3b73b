/* `cordon verify`: tries each of a profile's protections, and trusts no report of them. */
#include "cli/verify/verify.h"

#include "cli/client.h"
#include "cli/examine/capture.h"
#include "cli/key.h"
#include "cli/run.h"
#include "cli/sandbox.h"
#include "cli/verify/probing.h"
#include "common/base/log.h"

/* Those that need a sandbox of their own come late, so that the others can share the first. */
static const struct {
	const char *name;
	check_function *run;
} checks[] = {
	{ "user", check_user },
	{ "capabilities", check_capabilities },
	{ "seccomp", check_seccomp },
	{ "read_only_root", check_root },
	{ "network", check_network },
	{ "engine_socket", check_engine_socket },
	{ "host_home", check_host_home },
	{ "environment", check_environment },
	{ "timeout", check_timeout },
	{ "memory", check_memory },
	{ "pids", check_pids },
	{ "disk", check_disk },
	{ "supervisor", check_supervisor },
};

static uint64_t limit_of(const json_t *sandbox, const char *name)
{
	const json_t *limit = json_object_get(json_object_get(sandbox, "limits"), name);

	return json_is_null(limit) ? UNLIMITED : (uint64_t)json_integer_value(limit);
}

/* A profile that cannot run the probe gets one message, and not a failure for each check. */
static int begin(struct verification *run, struct error *err)
{
	if (probing_enter(run, AS_IT_IS, err) < 0)
		return -1;

	json_t *result = probing_exec(run, json_pack("[s]", "user"), 0, err);

	if (!result)
		return -1;
	json_decref(result);
	run->limits = (struct limits){ .memory = limit_of(run->sandbox, "memory"),
				       .pids = limit_of(run->sandbox, "pids"),
				       .disk = limit_of(run->sandbox, "disk") };
	return 0;
}

static int run_checks(struct verification *run, struct error *err)
{
	if (client_init(run->broker ? run->broker->url : NULL, err) < 0 || begin(run, err) < 0) {
		sandbox_close(&run->sandbox);
		return -1;
	}

	AUTO_JSON json_t *subject = json_incref(run->sandbox);

	for (size_t i = 0; i < COUNT(checks); i++) {
		checks[i].run(run);
		report_conclude(&run->report, checks[i].name, !run->options->json);
	}
	sandbox_close(&run->sandbox);
	report_print_end(&run->report, subject, run->options->json);
	report_done(&run->report);
	return run->report.totals[BROKEN] ? 1 : 0;
}

static int run_checks_in_private(struct options *options, struct error *err)
{
	struct private_broker broker;
	/* It also refuses a profile that isolates nothing, before that place is visited. */
	AUTO_JSON json_t *settings = capture_settings(options, err);
	struct verification run = { .options = options,
				    .broker = &broker,
				    .engine_socket = json_text_or(
					    json_object_get(settings, "launch"), "socket", NULL) };

	if (!settings)
		return -1;
	if (setenv(PLANTED_NAME, key_generate().text, 1) < 0)
		return error_no_memory(err);
	if (broker_start_private(options, CMD_RUN, &broker, err) < 0)
		return -1;

	int status = run_checks(&run, err);

	return broker_stop_private(&broker) ? status : EXIT_REFUSED;
}

int command_verify(struct options *options, struct error *err)
{
	bool is_remote = run_uses_server(options);

	if (run_check_flags(options, is_remote, err) < 0)
		return -1;

	int status = is_remote ? run_checks(&(struct verification){ .options = options }, err)
			       : run_checks_in_private(options, err);

	if (status < 0 && after_prefix(err->message, "tools:"))
		error_append(err, "; verify uploads a program and runs it, so give it a copy of "
				  "the profile without `tools`, which changes no isolation");
	return status;
}
