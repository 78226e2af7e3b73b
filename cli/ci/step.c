/* ci run and ci end: one step of any CI system, in a sandbox that has a copy of the checkout. */
#include "cli/broker.h"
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
#include "cli/run.h"
#include "cli/sandbox.h"
#include "cli/session.h"
#include "cli/tree.h"
#include "common/base/image.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include <poll.h>

#define COPY_TIMEOUT_MS (2 * MINUTE_MS)
#define COPY_POLL_MS 200

static const struct session_kind ci_session = { .folder = "cordon-ci",
						.command = CMD_RUN,
						.is_disposable = true };

struct step {
	struct options *options;
	json_t *job;
	struct strings secrets;
	char checkout[PATH_MAX];
	bool needs_lease;
};

/* Our own messages quote a job's words, such as the names of its files. */
static struct strings censored;

static void censor(char *text, size_t capacity)
{
	struct mask mask = { .secrets = censored };
	AUTO_BUFFER struct buffer masked = { 0 };

	mask_feed(&mask, (struct slice){ (const uint8_t *)text, strlen(text) }, &masked);
	mask_end(&mask, false, &masked);
	snprintf(text, capacity, "%.*s", (int)buffer_size(&masked),
		 (const char *)buffer_bytes(&masked));
}

static int add_secrets(struct step *step, struct error *err)
{
	struct options *options = step->options;
	struct strings names = options->secrets;
	struct strings values = { arena_alloc(&options->arena, names.count + 1, sizeof(char *)),
				  names.count };

	if (!values.items)
		return error_no_memory(err);
	for (size_t i = 0; i < names.count; i++) {
		if (strchr(names.items[i], '='))
			return error_set(err, ERR_INVALID,
					 "--secret: give only a variable's name, since anyone can "
					 "read a command line");
		/* It may be a value, written $NAME by mistake, so it is not quoted. */
		if (!(values.items[i] = getenv(names.items[i])))
			return error_set(
				err, ERR_INVALID,
				"--secret: number %zu is not the name of a variable that is set",
				i + 1);
		if (json_object_set_new(json_object_get(step->job, "env"), names.items[i],
					json_string(values.items[i])) < 0)
			return error_set(err, ERR_INVALID, "--secret: %.64s is not UTF-8",
					 names.items[i]);
	}
	if (mask_list(values, &options->arena, &step->secrets) < 0)
		return error_no_memory(err);
	censored = step->secrets;
	log_censor = censor;
	return 0;
}

static int check_checkout(const struct options *options, char here[static PATH_MAX],
			  struct error *err)
{
	char home[PATH_MAX], git[PATH_MAX];

	if (!getcwd(here, PATH_MAX) || path_format(git, "%s/.git", here) < 0)
		return error_sys(err, "find the checkout");
	if (streq(here, "/") || (realpath(getenv("HOME") ?: "", home) &&
				 path_is_within(home, here) && access(git, F_OK) < 0))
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

	if (client_add_sandbox_fields(asked, options, err) < 0 ||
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
	const struct request request = {
		.method = "GET", .sandbox = options->name, .path = "", .answer = sandbox
	};

	if (client_send(&request, err) < 0)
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
	struct job_outcome outcome;
	int result = job_follow_masked(step->options, id, step->job, step->secrets, &outcome, err);

	lease_wait_if_cancelled();
	if (result < 0)
		return -1;
	if (outcome.was_lost)
		return outcome.exit_status;

	bool has_artifacts = artifacts_collect(step->options, id);

	if (outcome.exit_status == 0)
		cache_save(step->options, id);
	return outcome.exit_status ?: has_artifacts ? 0 : EXIT_REFUSED;
}

static int run_step(const struct step *step, const char *url, struct error *err)
{
	const struct options *options = step->options;
	AUTO_JSON json_t *sandbox = NULL;
	struct error trouble;
	bool is_new;

	if (client_init(url, err) < 0 || lease_start(err) < 0 ||
	    !(sandbox = find_or_make(step, &is_new, err)))
		return -1;

	const char *id = json_text_or(sandbox, "id", "");

	lease_hold(id, step->needs_lease);

	bool is_populated = populate(step, id, is_new, err) == 0;
	int status = is_populated ? run_job(step, id, err) : -1;

	lease_wait_if_cancelled();
	if (!options->name || !is_populated)
		sandbox_close(&sandbox);
	else if (lease_release(&trouble) < 0 && trouble.code != ERR_NOT_FOUND)
		log_line("warning: sandbox %s may not last until the next step: %s", options->name,
			 trouble.message);
	return status;
}

static int run_without_server(struct step *step, struct error *err)
{
	struct options *options = step->options;
	struct private_broker broker;
	char url[PATH_MAX];

	if (options->name && options->policy)
		return error_set(err, ERR_INVALID,
				 "--sandbox: with a policy it needs a server; start `cordon serve "
				 "--policy FILE`, and set CORDON_URL");
	if (options->name) {
		options->adjustments = json_pack("{s{s{ss}}}", "profiles", "default", "idle", "1h");
		return session_join(options, ci_session, url, err) < 0 ? -1
								       : run_step(step, url, err);
	}
	if (broker_start_private(options, CMD_RUN, &broker, err) < 0)
		return -1;
	step->needs_lease = false;

	int status = run_step(step, broker.url, err);

	return broker_stop_private(&broker) ? status : EXIT_REFUSED;
}

static int check_name(const char *name, struct error *err)
{
	return !name || text_is_name(name)
		       ? 0
		       : error_set(err, ERR_INVALID, "\"%.100s\" is not " NAME_RULE, name);
}

int command_ci_run(struct options *options, struct error *err)
{
	const char *cwd = options->cwd ?: "";
	bool is_remote = run_uses_server(options);
	struct step step = { .options = options, .needs_lease = true };

	if (options->dry_run)
		return command_run(options, err);
	if (run_check_flags(options, is_remote, err) < 0 || check_name(options->name, err) < 0 ||
	    check_checkout(options, step.checkout, err) < 0 ||
	    artifacts_resolve(options, err) < 0 || cache_resolve(options, err) < 0)
		return -1;
	/* A profile's own `cwd` knows nothing of the checkout. */
	if (*cwd != '/')
		options->cwd = arena_printf(&options->arena, SANDBOX_WORKSPACE "/%s", cwd);

	AUTO_JSON json_t *job = job_describe(options, options->operands, err);

	if (!(step.job = job) || add_secrets(&step, err) < 0)
		return -1;
	return is_remote ? run_step(&step, NULL, err) : run_without_server(&step, err);
}

int command_ci_end(struct options *options, struct error *err)
{
	const char *name = options->operands.items[0], *chosen = getenv("CORDON_URL");
	bool has_url = chosen && *chosen;
	char url[PATH_MAX];

	if (check_name(name, err) < 0)
		return -1;

	bool is_ours = !has_url && session_find(name, ci_session, url);

	/* It is run whatever became of the steps, and they may have made nothing. */
	if (!is_ours && !has_url && access(SYSTEM_SOCKET, W_OK) < 0)
		return 0;
	return client_init(is_ours ? url : NULL, err) < 0 ? -1 : sandbox_remove(name, err);
}
