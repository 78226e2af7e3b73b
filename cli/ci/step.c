/* ci run and ci end: one step of any CI system, in a sandbox that has a copy of the checkout. */
#include <poll.h>

#include "cli/ci/artifacts.h"
#include "cli/ci/cache.h"
#include "cli/ci/checkout.h"
#include "cli/ci/lease.h"
#include "cli/ci/mask.h"
#include "cli/ci/notes.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/flags_policy.h"
#include "cli/git.h"
#include "cli/job.h"
#include "cli/sandbox.h"
#include "cli/server.h"
#include "cli/session.h"
#include "common/base/image.h"
#include "common/base/log.h"

#define COPY_TIMEOUT_MS (2 * MINUTE_MS)
#define COPY_POLL_MS 200

static const struct session_kind ci_session = { .folder = "cordon-ci",
						.command = CMD_RUN,
						.is_disposable = true };

static void add_secrets(json_t *env, struct strings names)
{
	struct strings secrets = { 0 };

	for (size_t i = 0; i < names.count; i++) {
		const char *value = getenv(names.items[i]);

		if (strchr(names.items[i], '='))
			fatal("--secret: give only a variable's name, since anyone can read a "
			      "command line");
		/* It may be a value, written $NAME by mistake, so it is not quoted. */
		if (!value)
			fatal("--secret: number %zu is not the name of a variable that is set",
			      i + 1);
		if (json_object_set_new(env, names.items[i], json_string(value)) < 0)
			fatal("--secret: %.64s is not UTF-8", names.items[i]);
		mask_add(&secrets, value);
	}
	job_set_step(secrets);
}

static void check_checkout(const struct options *options)
{
	const char *here = working_directory(), *git = xasprintf("%s/.git", here);
	struct repository repository;

	if (streq(here, "/") || (contains_home(here) && access(git, F_OK) < 0))
		fatal("this would copy %s, with your keys and settings; run it in a checkout",
		      here);
	if (flags_mount_covers(options, git) ||
	    (git_locate(here, &repository) && flags_mount_covers(options, repository.common)))
		fatal("--mount: it would show the checkout's credentials; the job gets a copy "
		      "without them");
}

/* A later step is refused if the shared sandbox was made with other flags than its own. */
static void check_same(const json_t *sandbox, const struct options *options)
{
	AUTO_JSON json_t *asked = json_object();
	char image[IMAGE_NAME_MAX], made_of[IMAGE_NAME_MAX];
	const char *differs = NULL, *key;
	const json_t *value;
	struct error err;

	sandbox_add_fields(asked, options);
	if (options->image && image_normalize(options->image, image, &err) < 0)
		fatal("%s", err.message);
	if (options->image &&
	    (image_normalize(json_text_or(sandbox, "image", ""), made_of, &err) < 0 ||
	     !streq(image, made_of)))
		differs = "image";
	if (options->profile && !json_text_is(sandbox, "profile", options->profile))
		differs = "profile";
	json_object_foreach(json_object_get(asked, "limits"), key, value)
		if (json_number_value(value) <
		    json_number_value(json_object_get(json_object_get(sandbox, "limits"), key)))
			differs = key;
	if (differs)
		fatal("--%s: sandbox %s was made with another; `cordon ci end %s` removes it",
		      differs, options->name, options->name);
}

static bool has_whole_copy(const char *name)
{
	if (!note_is_there(name, "copy", ""))
		return false;
	if (!note_is_there(name, "copy", working_directory()))
		fatal("--sandbox: %s has a copy of another folder; run each step in the same one, "
		      "and use --cwd",
		      name);
	return true;
}

/* Another step may be making it at this moment, or may have been killed as it did. */
static json_t *find_or_make(const struct options *options, bool *is_new, struct error *err)
{
	const char *name = options->name;

	for (uint64_t deadline_ms = now_ms() + COPY_TIMEOUT_MS; now_ms() < deadline_ms;
	     poll(NULL, 0, COPY_POLL_MS)) {
		AUTO_JSON json_t *sandbox = name ? client_ask("GET", name, NULL, NULL, err) : NULL;

		*is_new = !sandbox;
		if (sandbox) {
			check_same(sandbox, options);
			if (has_whole_copy(name))
				return json_incref(sandbox);
		} else if (name && err->code != ERR_NOT_FOUND) {
			return NULL;
		} else if ((sandbox = sandbox_create(options, err)) || !name ||
			   err->code != ERR_CONFLICT) {
			return json_incref(sandbox);
		}
	}
	fatal("--sandbox: no step has finished copying a checkout to %s; `cordon ci end %s` "
	      "removes it",
	      name, name);
}

static int populate(const struct options *options, const char *id, bool is_new, struct error *err)
{
	if (is_new && checkout_upload(id, err) < 0)
		return error_prefix(err, "copy the checkout");
	cache_restore(options, id);
	if (!is_new || !options->name)
		return 0;
	return note_write(id, "copy", working_directory(), err) ?: note_write(id, "copy", "", err);
}

/* A repository around the folder is not copied, since its history holds much else. */
static void hint_at_top(void)
{
	const char *here = working_directory();
	char top[PATH_MAX];

	if (git_find_top(here, top) && !streq(top, here))
		log_line("hint: only this folder is copied; for git, run in %s with --cwd %s", top,
			 here + strlen(top) + 1);
}

static int run_job(const struct options *options, const json_t *job, const char *id,
		   struct error *err)
{
	struct job_outcome outcome = { 0 };
	int status = job_follow(options, id, job, &outcome, err);

	lease_wait_if_cancelled();
	if (status < 0 || outcome.was_lost)
		return status;
	if (outcome.missed_a_repository)
		hint_at_top();

	bool has_artifacts = artifacts_collect(options, id);

	if (status == 0)
		cache_save(options, id);
	return status ?: has_artifacts ? 0 : EXIT_REFUSED;
}

static int run_step(const struct options *options, const json_t *job, bool needs_lease,
		    struct error *err)
{
	AUTO_JSON json_t *sandbox = NULL;
	bool is_new;

	if (lease_start(err) < 0 || !(sandbox = find_or_make(options, &is_new, err)))
		return -1;

	const char *id = json_text_or(sandbox, "id", "");
	struct error release_err;

	lease_hold(id, needs_lease);

	bool is_populated = populate(options, id, is_new, err) == 0;
	int status = is_populated ? run_job(options, job, id, err) : -1;

	lease_wait_if_cancelled();
	if (!options->name || !is_populated)
		sandbox_close(&sandbox);
	else if (lease_release(&release_err) < 0 && release_err.code != ERR_NOT_FOUND)
		log_line("warning: sandbox %s may not last until the next step: %s", options->name,
			 release_err.message);
	return status;
}

static int start_server(struct options *options, struct error *err)
{
	if (!options->name)
		return server_start_private(options, CMD_RUN, STDERR_FILENO, err);
	if (options->policy)
		fatal("--sandbox: with a policy it needs a server; start `cordon serve --policy "
		      "FILE`, and set CORDON_URL");
	options->adjustments = json_pack("{s{s{ss}}}", "profiles", "default", "idle", "1h");
	session_join(options, ci_session);
	return 0;
}

int command_ci_run(struct options *options, struct error *err)
{
	const char *cwd = options->cwd ?: "";
	bool is_remote = server_is_remote(options);

	if (options->dry_run)
		return command_run(options, err);
	if (check_name("--sandbox", options->name, err) < 0)
		return -1;
	check_checkout(options);
	artifacts_resolve(options);
	cache_resolve(options);
	/* A profile's own `cwd` knows nothing of the checkout. */
	if (*cwd != '/')
		options->cwd = xasprintf(SANDBOX_WORKSPACE "/%s", cwd);

	AUTO_JSON json_t *job = job_describe(options, options->operands);

	add_secrets(json_object_get(job, "env"), options->secrets);
	if (!is_remote && start_server(options, err) < 0)
		return -1;
	return run_step(options, job, is_remote || options->name, err);
}

int command_ci_end(struct options *options, struct error *err)
{
	const char *name = options->operands.items[0];

	if (check_name("ci end", name, err) < 0)
		return -1;
	/* It is run whatever became of the steps, and they may have made nothing. */
	if (!env_text("CORDON_URL") && !session_find(name, ci_session) &&
	    access(SYSTEM_SOCKET, W_OK) < 0)
		return 0;
	return sandbox_remove(name, err);
}
