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
#include "cli/job.h"
#include "cli/sandbox.h"
#include "cli/server.h"
#include "cli/session.h"
#include "cli/tree.h"
#include "common/base/image.h"
#include "common/base/log.h"

#define COPY_TIMEOUT_MS (2 * MINUTE_MS)
#define COPY_POLL_MS 200

static const struct session_kind ci_session = { .folder = "cordon-ci",
						.command = CMD_RUN,
						.is_disposable = true };

struct step {
	struct options *options;
	json_t *job;
	char checkout[PATH_MAX];
	bool needs_lease;
};

static struct strings secrets;

/* Our own messages quote a job's words, such as the names of its files. */
static void censor(char *text, size_t capacity)
{
	AUTO_BUFFER struct buffer masked = { 0 };

	mask_text(secrets, text, &masked);
	snprintf(text, capacity, "%.*s", (int)buffer_size(&masked),
		 (const char *)buffer_bytes(&masked));
}

static int add_secrets(json_t *env, struct strings names, struct error *err)
{
	for (size_t i = 0; i < names.count; i++) {
		const char *value = getenv(names.items[i]);

		if (strchr(names.items[i], '='))
			return error_set(err, ERR_INVALID,
					 "--secret: give only a variable's name, since anyone can "
					 "read a command line");
		/* It may be a value, written $NAME by mistake, so it is not quoted. */
		if (!value)
			return error_set(
				err, ERR_INVALID,
				"--secret: number %zu is not the name of a variable that is set",
				i + 1);
		if (json_object_set_new(env, names.items[i], json_string(value)) < 0)
			return error_set(err, ERR_INVALID, "--secret: %.64s is not UTF-8",
					 names.items[i]);
		mask_add(&secrets, value);
	}
	log_censor = censor;
	job_set_step(secrets);
	return 0;
}

static int check_checkout(const struct options *options, char here[static PATH_MAX],
			  struct error *err)
{
	char git[PATH_MAX];

	if (!getcwd(here, PATH_MAX) || path_format(git, "%s/.git", here) < 0)
		return error_sys(err, "find the checkout");
	if (streq(here, "/") || (contains_home(here) && access(git, F_OK) < 0))
		return error_set(
			err, ERR_DENIED,
			"this would copy %s, with your keys and settings; run it in a checkout",
			here);
	if (flags_mount_covers(options, git))
		return error_set(err, ERR_DENIED,
				 "--mount: it would show the checkout's credentials; the job gets "
				 "a copy without them");
	return 0;
}

/* A later step is refused if the shared sandbox was made with other flags than its own. */
static int check_same(const json_t *sandbox, const struct options *options, struct error *err)
{
	AUTO_JSON json_t *asked = json_object();
	char image[IMAGE_NAME_MAX], made_of[IMAGE_NAME_MAX];
	const char *differs = NULL, *key;
	const json_t *value;

	if (sandbox_add_fields(asked, options, err) < 0 ||
	    (options->image && image_normalize(options->image, image, err) < 0))
		return -1;
	if (options->image &&
	    (image_normalize(json_text_or(sandbox, "image", ""), made_of, err) < 0 ||
	     !streq(image, made_of)))
		differs = "image";
	if (options->profile && !streq(options->profile, json_text_or(sandbox, "profile", "")))
		differs = "profile";
	json_object_foreach(json_object_get(asked, "limits"), key, value)
		if (json_number_value(value) <
		    json_number_value(json_object_get(json_object_get(sandbox, "limits"), key)))
			differs = key;
	return !differs ? 0
			: error_set(err, ERR_CONFLICT,
				    "--%s: sandbox %s was made with another; `cordon ci end %s` "
				    "removes it",
				    differs, options->name, options->name);
}

/* 1 once an earlier step's copy is whole, and 0 while it is not. */
static int check_shared(const struct step *step, json_t **sandbox, struct error *err)
{
	const struct options *options = step->options;

	if (!(*sandbox = client_ask("GET", options->name, NULL, NULL, err)))
		return err->code == ERR_NOT_FOUND ? 0 : -1;
	if (check_same(*sandbox, options, err) < 0)
		return -1;
	if (!note_is_there(options->name, "copy", ""))
		return 0;
	if (note_is_there(options->name, "copy", step->checkout))
		return 1;
	return error_set(err, ERR_CONFLICT,
			 "--sandbox: %s has a copy of another folder; run each step in the same "
			 "one, and use --cwd",
			 options->name);
}

/* Another step may be making it at this moment, or may have been killed as it did. */
static json_t *find_or_make(const struct step *step, bool *is_new, struct error *err)
{
	const char *name = step->options->name;

	for (uint64_t deadline_ms = now_ms() + COPY_TIMEOUT_MS; now_ms() < deadline_ms;
	     poll(NULL, 0, COPY_POLL_MS)) {
		AUTO_JSON json_t *sandbox = NULL;
		int found = name ? check_shared(step, &sandbox, err) : 0;

		*is_new = !sandbox;
		if (found != 0)
			return found < 0 ? NULL : json_incref(sandbox);
		if (*is_new && ((sandbox = sandbox_create(step->options, err)) || !name ||
				err->code != ERR_CONFLICT))
			return json_incref(sandbox);
	}
	error_set(err, ERR_CONFLICT,
		  "--sandbox: no step has finished copying a checkout to %s; `cordon ci end %s` "
		  "removes it",
		  name, name);
	return NULL;
}

static int populate(const struct step *step, const char *id, bool is_new, struct error *err)
{
	if (is_new && tree_upload(&(struct packing){ ".", ".", checkout_choose }, id,
				  SANDBOX_WORKSPACE, err) < 0)
		return error_prefix(err, "copy the checkout");
	cache_restore(step->options, id);
	if (!is_new || !step->options->name)
		return 0;
	return note_write(id, "copy", step->checkout, err) < 0 ? -1
							       : note_write(id, "copy", "", err);
}

static int run_job(const struct step *step, const char *id, struct error *err)
{
	struct job_outcome outcome = { 0 };
	int status = job_follow(step->options, id, step->job, &outcome, err);

	lease_wait_if_cancelled();
	if (status < 0 || outcome.was_lost)
		return status;

	bool has_artifacts = artifacts_collect(step->options, id);

	if (status == 0)
		cache_save(step->options, id);
	return status ?: has_artifacts ? 0 : EXIT_REFUSED;
}

static int run_step(const struct step *step, struct error *err)
{
	const struct options *options = step->options;
	AUTO_JSON json_t *sandbox = NULL;
	struct error release_err;
	bool is_new;

	if (lease_start(err) < 0 || !(sandbox = find_or_make(step, &is_new, err)))
		return -1;

	const char *id = json_text_or(sandbox, "id", "");

	lease_hold(id, step->needs_lease);

	bool is_populated = populate(step, id, is_new, err) == 0;
	int status = is_populated ? run_job(step, id, err) : -1;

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
		return error_set(err, ERR_INVALID,
				 "--sandbox: with a policy it needs a server; start `cordon serve "
				 "--policy FILE`, and set CORDON_URL");
	options->adjustments = json_pack("{s{s{ss}}}", "profiles", "default", "idle", "1h");
	return session_join(options, ci_session, err);
}

int command_ci_run(struct options *options, struct error *err)
{
	const char *cwd = options->cwd ?: "";
	struct step step = { .options = options };
	bool is_remote;

	if (options->dry_run)
		return command_run(options, err);
	if (server_choose(options, &is_remote, err) < 0 ||
	    check_name("--sandbox", options->name, err) < 0 ||
	    check_checkout(options, step.checkout, err) < 0 ||
	    artifacts_resolve(options, err) < 0 || cache_resolve(options, err) < 0)
		return -1;
	/* A profile's own `cwd` knows nothing of the checkout. */
	if (*cwd != '/')
		options->cwd = xasprintf(SANDBOX_WORKSPACE "/%s", cwd);

	AUTO_JSON json_t *job = job_describe(options, options->operands, err);

	if (!job || add_secrets(json_object_get(job, "env"), options->secrets, err) < 0 ||
	    (!is_remote && start_server(options, err) < 0))
		return -1;
	step.job = job;
	step.needs_lease = is_remote || options->name;
	return run_step(&step, err);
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
