/* ci gitlab: a custom executor for GitLab Runner, which calls it once for each stage of a job. */
#include <stdio.h>

#include "cli/ci/gitlab_needs.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/job.h"
#include "cli/sandbox.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/units.h"

/* A file, since a script on standard input would be eaten by the first command that reads that. */
#define SCRIPT_PATH SANDBOX_TMP "/.gitlab-stage"

static int status_from(const char *variable)
{
	long status = strtol(getenv(variable) ?: "", NULL, 10);

	return status > 0 && status < 256 ? (int)status : EXIT_REFUSED;
}

/* GitLab blames the job for the first, and may try again after the second. */
static int build_failure(void)
{
	return status_from("BUILD_FAILURE_EXIT_CODE");
}

static int system_failure(void)
{
	return status_from("SYSTEM_FAILURE_EXIT_CODE");
}

static int configure(struct options *options UNUSED, const struct gitlab_job *job,
		     struct error *err UNUSED)
{
	/* clang-format off */
	AUTO_JSON json_t *settings = json_pack("{ss ss sb ss s{ss ss}}",
		"builds_dir", SANDBOX_WORKSPACE "/builds",
		"cache_dir", SANDBOX_WORKSPACE "/cache",
		"builds_dir_is_shared", false,
		"hostname", job->sandbox,
		"driver", "name", "cordon", "version", CORDON_VERSION);
	/* clang-format on */

	return json_print(settings);
}

static int fail_build(const struct error *err)
{
	log_line("%s", err->message);
	return build_failure();
}

static int prepare(struct options *options, const struct gitlab_job *job, struct error *err)
{
	if (job->has_services) {
		error_set(err, ERR_INVALID,
			  "services: a sandbox has no network to share with one; start it from the "
			  "script instead");
		return fail_build(err);
	}
	/* The runner tries this stage up to three times. */
	if (sandbox_remove(job->sandbox, err) < 0)
		return -1;
	options->name = job->sandbox;
	options->image = job->image ?: options->image;

	AUTO_JSON json_t *sandbox = sandbox_create(options, err);

	if (!sandbox)
		return after_prefix(err->message, "image:") && err->code != ERR_UNAVAILABLE
			       ? fail_build(err)
			       : -1;
	if (gitlab_check_needs(job, sandbox, err) < 0) {
		sandbox_close(&sandbox);
		return err->code == ERR_INVALID ? fail_build(err) : -1;
	}
	log_line("sandbox %s, of profile %s, with %s", job->sandbox,
		 json_text_or(sandbox, "profile", "?"),
		 json_text_or(sandbox, "image", "this machine's programs"));
	return 0;
}

static void tell_exit_code(int code)
{
	const char *path = getenv("BUILD_EXIT_CODE_FILE");
	AUTO_FD int file = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;

	if (path && (file < 0 || dprintf(file, "%d", code) < 0))
		log_line("warning: GitLab will not learn the exit code, %d: %s", code,
			 strerror(errno));
}

/* A signal ends this process, and so the stage. The sandbox stays for after_script. */
static int run(struct options *options, const struct gitlab_job *job, struct error *err)
{
	const char *path = options->operands.items[1];
	AUTO_FD int script = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_JSON json_t *body = json_pack("{s[ssss] sb ss}", "argv", "/bin/sh", "-c", GITLAB_SHELL,
					   SCRIPT_PATH, "stream", true, "encoding", "raw");
	const struct request upload = { .method = "PUT",
					.sandbox = job->sandbox,
					.path = "/files",
					.file = SCRIPT_PATH,
					.upload_fd = &script };
	const struct strings none = { 0 };
	struct job_outcome outcome = { 0 };

	if (script < 0)
		return error_sys(err, "open %s", path);
	/* An earlier stage can have filled /tmp, or put something in the way. */
	if (client_send(&upload, err) < 0)
		return after_prefix(err->message, "path:") ? fail_build(err) : -1;
	json_set_number(body, "timeout_ms", job->timeout_ms);

	int result = job_follow_masked(options, job->sandbox, body, none, &outcome, err);

	if (result < 0 && err->code == ERR_DENIED && after_prefix(err->message, "timeout_ms:")) {
		log_line("warning: this stage gets the profile's `timeout`, and not the job's: %s",
			 err->message);
		json_object_del(body, "timeout_ms");
		result = job_follow_masked(options, job->sandbox, body, none, &outcome, err);
	}
	if (result < 0)
		return -1;
	if (outcome.was_lost)
		return system_failure();
	if (result == 0)
		return 0;
	tell_exit_code(result);
	return build_failure();
}

static int clean_up(struct options *options UNUSED, const struct gitlab_job *job, struct error *err)
{
	return sandbox_remove(job->sandbox, err);
}

static const struct stage {
	const char *name;
	size_t operands;
	int (*run)(struct options *options, const struct gitlab_job *job, struct error *err);
} stages[] = {
	{ "config", 1, configure },
	{ "prepare", 1, prepare },
	{ "run", 3, run },
	{ "cleanup", 1, clean_up },
};

int command_ci_gitlab(struct options *options, struct error *err)
{
	const struct stage *stage = stages;
	struct gitlab_job job = { 0 };

	while (stage < stages + COUNT(stages) && !streq(stage->name, options->operands.items[0]))
		stage++;
	if (stage == stages + COUNT(stages) || options->operands.count != stage->operands)
		return error_set(err, ERR_INVALID,
				 "expected config, prepare, run SCRIPT STAGE or cleanup; see "
				 "`cordon ci gitlab --help`");

	int status = gitlab_job_read(&job, err) < 0 ? -1 : stage->run(options, &job, err);

	if (status >= 0)
		return status;
	log_line("%s", err->message);
	return system_failure();
}
