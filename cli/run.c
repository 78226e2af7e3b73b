/* run, exec and shell. */
#include "cli/run.h"

#include <inttypes.h>

#include "cli/background.h"
#include "cli/broker.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/flags_policy.h"
#include "cli/job.h"
#include "common/base/log.h"

int command_exec(struct options *options, struct error *err)
{
	struct strings argv = { options->operands.items + 1, options->operands.count - 1 };
	AUTO_JSON json_t *body = job_describe(options, argv, err);
	struct job_outcome outcome;

	if (!body || client_init(NULL, err) < 0)
		return -1;
	if (options->background)
		return background_start(options, body, err);
	return job_follow(options, options->operands.items[0], body, &outcome, err) < 0
		       ? -1
		       : outcome.exit_status;
}

/* The first flag that only the caller's own policy can grant, or NULL. */
static const char *own_policy_flag(const struct options *options)
{
	return options->mounts.count   ? "--mount"
	       : options->user         ? "--user"
	       : options->seccomp      ? "--seccomp"
	       : options->backend      ? "--backend"
	       : options->runtime      ? "--runtime"
	       : options->docker       ? "--docker"
	       : options->emulation    ? "--emulation"
	       : options->vm_image     ? "--vm-image"
	       : options->namespace    ? "--namespace"
	       : options->runner_image ? "--runner-image"
	       : options->egress.count ? "--egress"
	       : options->egress_proxy ? "--egress-proxy"
				       : NULL;
}

static bool has_server_url(void)
{
	const char *url = getenv("CORDON_URL");

	return url && *url;
}

bool run_uses_server(const struct options *options)
{
	char engine[PATH_MAX];
	struct error reported_later;

	if (has_server_url())
		return true;
	if (options->policy || access(SYSTEM_SOCKET, W_OK) < 0 ||
	    flags_engine_socket(engine, &reported_later) < 0 || access(engine, W_OK) == 0)
		return false;
	/* An image leaves no choice. Without one, a local sandbox is there for whoever needs it. */
	return options->image || (geteuid() != 0 && !own_policy_flag(options) && !options->dry_run);
}

int run_check_flags(const struct options *options, bool is_remote, struct error *err)
{
	const char *own = own_policy_flag(options);
	const char *local = options->policy ? "--policy" : options->dry_run ? "--dry-run" : own;

	if (is_remote && local)
		return error_set(err, ERR_DENIED,
				 "%s: this would run on a server, whose own policy decides that; "
				 "%s to run it here",
				 local,
				 has_server_url() ? "unset CORDON_URL" : "leave out --image");
	if (options->policy && own)
		return error_set(err, ERR_DENIED, "%s: with --policy, only the file decides that",
				 own);
	if (options->profile && !options->policy && !is_remote)
		return error_set(err, ERR_INVALID,
				 "--profile: it needs --policy FILE or CORDON_URL");
	return 0;
}

static int explain(struct options *options, struct error *err)
{
	const struct limits *limits = &options->limits;
	const uint64_t numbers[] = { limits->memory, limits->millicpus, limits->pids, limits->disk,
				     options->timeout_ms };
	const char *request[4 + COUNT(numbers)] = { "--", options->profile ?: "",
						    options->image ?: "" };

	for (size_t i = 0; i < COUNT(numbers); i++)
		request[3 + i] = arena_printf(&options->arena, "%" PRIu64, numbers[i]);
	return broker_become(options, CMD_RUN, "--explain", request, err);
}

static bool is_hidden_host_file(const struct options *options, const char *word)
{
	static const char *const shown[] = { "/usr", "/bin",  "/sbin", "/lib",
					     "/dev", "/proc", "/sys" };
	char real[PATH_MAX];

	if (!realpath(word, real) || streq(real, "/") || streq(word, SANDBOX_TMP))
		return false;
	for (size_t i = 0; i < COUNT(shown); i++)
		if (path_is_within(real, shown[i]))
			return false;
	return !flags_mount_covers(options, real);
}

static void hint_at_mount(const struct options *options)
{
	struct runtime runtime;
	struct error reported_earlier;

	if (flags_runtime(options, &runtime, &reported_earlier) < 0 ||
	    backend_is_attached(runtime.backend))
		return;
	for (size_t i = 0; i < options->operands.count; i++) {
		AUTO_FREE char *words = strdup(options->operands.items[i]);

		for (char *rest = words, *word; (word = strsep(&rest, " \t\n;|&<>()'\"="));)
			if (is_hidden_host_file(options, word)) {
				log_line("hint: the sandbox cannot see %s on the host; add --mount "
					 "%s",
					 word,
					 *word == '/' || after_prefix(word, "..") ? word : ".");
				return;
			}
	}
}

static int run_in_private(const struct options *options, const json_t *body, struct error *err)
{
	struct private_broker broker;
	struct job_outcome outcome;

	if (broker_start_private(options, CMD_RUN, &broker, err) < 0)
		return -1;

	bool failed = client_init(broker.url, err) < 0 ||
		      job_follow(options, NULL, body, &outcome, err) < 0;

	if (!broker_stop_private(&broker))
		return EXIT_REFUSED;
	if (failed)
		return -1;
	if (outcome.missed_a_file && !options->policy)
		hint_at_mount(options);
	return outcome.exit_status;
}

int command_run(struct options *options, struct error *err)
{
	bool is_remote = run_uses_server(options);
	struct job_outcome outcome;

	if (run_check_flags(options, is_remote, err) < 0)
		return -1;
	if (options->dry_run)
		return explain(options, err);

	AUTO_JSON json_t *body = job_describe(options, options->operands, err);

	if (!body || client_add_sandbox_fields(body, options, err) < 0)
		return -1;
	/* The profile has it already, and asking again would rule out the runner's own limit. */
	if (!is_remote && !options->policy)
		json_object_del(json_object_get(body, "limits"), "memory");
	if (!is_remote)
		return run_in_private(options, body, err);
	if (client_init(NULL, err) < 0 || job_follow(options, NULL, body, &outcome, err) < 0)
		return -1;
	return outcome.exit_status;
}

int command_shell(struct options *options, struct error *err)
{
	const char *words[] = { options->operands.count ? options->operands.items[0] : NULL,
				"/bin/sh", "-c",
				"command -v bash >/dev/null && exec bash; exec /bin/sh" };
	const struct limits *limits = &options->limits;

	options->tty = true;
	if (!*words) {
		options->operands = (struct strings){ words + 1, COUNT(words) - 1 };
		return command_run(options, err);
	}
	if (own_policy_flag(options) || options->policy || options->profile || options->image ||
	    options->dry_run || limits->memory || limits->millicpus || limits->pids || limits->disk)
		return error_set(err, ERR_INVALID,
				 "sandbox %.64s is made already, so it takes only a job's flags",
				 *words);
	options->operands = (struct strings){ words, COUNT(words) };
	return command_exec(options, err);
}
