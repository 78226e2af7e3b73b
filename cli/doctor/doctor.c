/* `cordon doctor`: finds out what this host lacks by starting sandboxes on it. */
#include "cli/doctor/doctor.h"

#include "cli/commands.h"
#include "cli/flags_policy.h"
#include "cli/server.h"
#include "common/wire/backend.h"

/* Returns whether the profile's sandbox would start with no pull. */
static bool examine_engine_of(struct options *options, const char *backend)
{
	const char *name = xasprintf("%s:%s", options->profile, backend);
	struct error err;
	AUTO_JSON json_t *settings = server_settings(options, &err);
	const json_t *launch = json_object_get(settings, "launch");
	const json_t *container = json_object_get(launch, "container");
	const struct engine_choice engine = {
		.backend = backend,
		.socket = json_text_or(launch, "socket", NULL),
		/* Docker's spelling, and Podman's. */
		.image = json_text_or(container, "Image", json_text_or(container, "image", NULL)),
		.is_needed = true,
	};

	if (settings)
		return examine_engine(name, engine) && engine.image;
	findings_add(name, HEALTH_WARN, NULL, "%s", err.message);
	return false;
}

static enum backend backend_named(const char *name)
{
	enum backend backend = 0;

	while (backend < BACKEND_COUNT && !streq(backend_names[backend], name))
		backend++;
	return backend;
}

/* Also if it has no default one, for which there is no dry run. */
static bool lacks_stored_image(const struct options *options)
{
	struct error err;
	AUTO_JSON json_t *settings = server_settings(options, &err);
	const json_t *launch = json_object_get(settings, "launch");

	return settings ? json_object_get(launch, "image") && !json_object_get(launch, "image_id")
			: after_prefix(err.message, "image: ") != NULL;
}

static void examine_sandbox(struct options *options, const char *backend, const char *name)
{
	enum backend kind = backend_named(backend);
	bool has_images = kind == BACKEND_DOCKER || kind == BACKEND_PODMAN;
	bool is_local = kind == BACKEND_LOCAL;
	struct error err;

	if ((has_images && !examine_engine_of(options, backend)) ||
	    (is_local && lacks_stored_image(options)))
		findings_add(name, HEALTH_WARN, NULL,
			     "not tried, since its image is not known to be on this host");
	else if (trial_of_options(options, NULL, &err) == 0)
		findings_add(name, HEALTH_OK, NULL, "it started%s",
			     backend_is_attached(kind)
				     ? ", attached to a target, where nothing is isolated"
				     : "");
	else if (trial_lacked_limits(&err))
		findings_add(name, HEALTH_FAIL, is_local ? local_limits_remedy() : NULL,
			     "%s, and the profile's allow_unenforced does not accept that",
			     err.message);
	else
		findings_add(name, HEALTH_FAIL, trial_take_remedy(&err), "%s", err.message);
}

/* --image is tried where `cordon run` would run it. */
static void examine_without_policy(struct options *options)
{
	char socket[PATH_MAX];
	const char *image =
		flags_runtime(options).backend == BACKEND_DOCKER ? options->image : NULL;
	const struct engine_choice docker = { "docker", socket, image, image != NULL };
	struct error err;

	examine_local();
	if (options->image && !image)
		examine_sandbox(options, backend_names[BACKEND_LOCAL], "local_image");
	if (flags_engine_socket(socket, &err) == 0)
		examine_engine("docker", docker);
	else
		findings_add("docker", docker.is_needed ? HEALTH_FAIL : HEALTH_WARN,
			     "unset DOCKER_HOST", "%s", err.message);
}

/* Only the broker reads policies. `policy check` prints "profile NAME: BACKEND..." for each. */
static int examine_policy(struct options *options, struct error *err)
{
	char *summary = server_ask(options, (const char *[]){ "--check", NULL }, err);
	bool has_seen_local = false;

	if (!summary)
		return -1;
	for (char *line; (line = strsep(&summary, "\n"));) {
		if (!streq(strsep(&line, " "), "profile") ||
		    !(options->profile = strsep(&line, ":")) || !line)
			continue;
		line += strspn(line, " ");

		const char *backend = strsep(&line, "; ");

		if (streq(backend, backend_names[BACKEND_LOCAL]) && !has_seen_local) {
			examine_local();
			has_seen_local = true;
		}
		examine_sandbox(options, backend, xasprintf("%s:sandbox", options->profile));
	}
	return options->profile ? 0
				: error_set(err, ERR_UNAVAILABLE, "the broker listed no profile");
}

int command_doctor(struct options *options, struct error *err)
{
	/* This is about the host. No server is asked, and no engine may be sent a server's key. */
	unsetenv("CORDON_URL");
	unsetenv("CORDON_KEY");
	if (options->policy && options->image)
		return error_set(err, ERR_INVALID,
				 "--image: with --policy, each profile's own is tried");
	if (!options->policy)
		examine_without_policy(options);
	else if (examine_policy(options, err) < 0)
		return -1;
	return findings_print(options->json);
}
