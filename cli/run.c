/* run, exec and shell. */

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/flags_policy.h"
#include "cli/job.h"
#include "cli/port.h"
#include "cli/sandbox.h"
#include "cli/server.h"
#include "cli/table.h"
#include "common/base/log.h"

int command_exec(struct options *options, struct error *err)
{
	const char *sandbox = options->operands.items[0];
	struct strings argv = { options->operands.items + 1, options->operands.count - 1 };
	AUTO_JSON json_t *body = job_describe(options, argv);

	ports_check(options->published);
	if (options->background && options->published.count)
		fatal("--publish lasts only as long as this command; with --background, use "
		      "`cordon "
		      "port`");
	if (ports_forward_all(options->published, sandbox, err) < 0)
		return -1;
	if (!options->background)
		return job_follow(options, sandbox, body, &(struct job_outcome){ 0 }, err);

	AUTO_JSON json_t *job = client_ask("POST", sandbox, "/exec", body, err);

	if (!options->json)
		job_report_notice(job);
	return print_answer(job, "id", options->json);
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

/* A one-shot sandbox ends with its first job, and each connection is a job. */
static int run_with_ports(const struct options *options, bool flags_are_policy, const json_t *job,
			  struct job_outcome *outcome, struct error *err)
{
	struct options asked = *options;

	if (flags_are_policy)
		asked.limits.memory = 0;

	json_t *sandbox = sandbox_create(&asked, err);
	const char *id = json_text_or(sandbox, "id", "");
	int status = !sandbox || ports_forward_all(options->published, id, err) < 0
			     ? -1
			     : job_follow(options, id, job, outcome, err);

	sandbox_close(&sandbox);
	return status;
}

int command_run(struct options *options, struct error *err)
{
	struct job_outcome outcome = { 0 };
	bool is_remote = server_is_remote(options);

	if (options->dry_run)
		server_become(options, CMD_RUN, server_explain_words(options));

	AUTO_JSON json_t *body = job_describe(options, options->operands);
	bool flags_are_policy = !is_remote && !options->policy;

	ports_check(options->published);
	if (!options->published.count)
		sandbox_add_fields(body, options);
	if (!is_remote && server_start_private(options, CMD_RUN, STDERR_FILENO, err) < 0)
		return -1;
	/* The profile has it already, and asking again would rule out the runner's own limit. */
	if (flags_are_policy)
		json_object_del(json_object_get(body, "limits"), "memory");

	int status = options->published.count
			     ? run_with_ports(options, flags_are_policy, body, &outcome, err)
			     : job_follow(options, NULL, body, &outcome, err);

	if (outcome.missed_a_repository && flags_are_policy)
		flags_advise_on_git(options, "hint");
	if (outcome.missed_a_file && flags_are_policy &&
	    !backend_is_attached(flags_runtime(options).backend))
		hint_at_mount(options);
	return status;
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
	if (options->own_policy_flag || options->policy || options->profile || options->image ||
	    options->snapshot || options->dry_run || limits->memory || limits->millicpus ||
	    limits->pids || limits->disk)
		fatal("sandbox %.64s is made already, so it takes only a job's flags", *words);
	options->operands = (struct strings){ words, COUNT(words) };
	return command_exec(options, err);
}
