#include "broker/launch/docker/pull.h"

#include <sodium.h>
#include <stdio.h>

#include "common/base/image.h"

#define PULL_TIMEOUT_MS (2 * MINUTE_MS)
#define PULL_MAX_MS HOUR_MS
#define AUTH_MAX (8 * KIB)

/* A Docker config file names a registry by its host, or by a URL. */
static const json_t *find_login(json_t *config, const char *registry)
{
	const char *name;
	json_t *login;

	json_object_foreach(json_object_get(config, "auths"), name, login) {
		const char *host = after_prefix(name, "https://") ?: after_prefix(name, "http://") ?: name;

		if (streq(registry, "docker.io"))
			host = after_prefix(host, "index.") ?: host;
		if (path_is_within(host, registry))
			return login;
	}
	return NULL;
}

/* The file has base64 of "user:password"; the engine wants base64 of JSON. */
static int encode_login(const char *stored, const char *registry, char header[static 2 * AUTH_MAX])
{
	char decoded[AUTH_MAX] = "", plain[AUTH_MAX], encoded[AUTH_MAX + AUTH_MAX / 2];
	char *password = decoded;

	if (sodium_base642bin((uint8_t *)decoded, sizeof(decoded) - 1, stored, strlen(stored), NULL,
			      NULL, NULL, sodium_base64_VARIANT_ORIGINAL) < 0)
		return -1;
	strsep(&password, ":");

	AUTO_JSON json_t *auth = json_pack("{ss ss ss}", "username", decoded, "password", password,
					   "serveraddress", registry);
	size_t size = json_dumpb(auth, plain, sizeof(plain), JSON_COMPACT);

	if (size == 0 || size > sizeof(plain))
		return -1;
	sodium_bin2base64(encoded, sizeof(encoded), (const uint8_t *)plain, size,
			  sodium_base64_VARIANT_URLSAFE);
	return snprintf(header, 2 * AUTH_MAX, "X-Registry-Auth: %s\r\n", encoded);
}

/* Leaves it empty if the file has no login for the image's registry. */
static int make_auth_header(const struct launch *launch, char header[static 2 * AUTH_MAX],
			    struct error *err)
{
	const char *registry = FORMAT("%.*s", (int)strcspn(launch->image, "/"), launch->image);
	AUTO_JSON json_t *config = json_load_file(launch->registry_auth, 0, NULL);
	const char *stored = json_text_or(find_login(config, registry), "auth", NULL);

	/* The parser's own text may quote the file, which holds passwords. */
	if (!config)
		return error_set(err, ERR_UNAVAILABLE,
				 "registry_auth: %s is unreadable or not JSON",
				 launch->registry_auth);
	if (stored && encode_login(stored, registry, header) < 0)
		return error_set(err, ERR_UNAVAILABLE, "registry_auth: the entry for %s is damaged",
				 registry);
	return 0;
}

/* Each step is shown, but counts of bytes only once a second. */
static void show_progress(const json_t *event, uint64_t *shown_ms)
{
	const json_t *detail = json_object_get(event, "progressDetail");
	json_int_t done = json_integer_value(json_object_get(detail, "current"));
	json_int_t total = json_integer_value(json_object_get(detail, "total"));
	const char *layer = text_at(event, "id");
	const char *amount = FORMAT(" %.1f of %.1f MiB", (double)done / MIB, (double)total / MIB);

	if (done > 0 && now_ms() < *shown_ms + SECOND_MS)
		return;
	*shown_ms = now_ms();
	launcher_progress(FORMAT("%.32s%s%.150s%s", layer, *layer ? ": " : "",
				 text_at(event, "status"), done > 0 && total > 0 ? amount : ""));
}

static int pull(const struct engine *engine, const struct launch *launch, struct error *err)
{
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };
	char header[2 * AUTH_MAX] = "";
	const struct engine_request request = {
		"POST", FORMAT("/images/create?fromImage=%s", launch->image), .header = header,
		.interruptible = true, .timeout_ms = PULL_TIMEOUT_MS
	};
	uint64_t shown_ms = 0, deadline_ms = now_ms() + PULL_MAX_MS;

	launcher_progress(FORMAT("pulling %s", image_familiar(launch->image)));
	if ((*launch->registry_auth && make_auth_header(launch, header, err) < 0) ||
	    engine_open(engine, request, &reply, err) < 0)
		return -1;

	/* A pull can fail inside a 200. */
	while (now_ms() < deadline_ms) {
		AUTO_JSON json_t *event = NULL;
		int got = engine_next_value(&reply, &event, err);

		if (got <= 0)
			return got;

		const char *failure = json_text_or(json_object_get(event, "errorDetail"), "message",
						   json_text_or(event, "error", NULL));

		if (failure)
			return error_set(err, ERR_UNAVAILABLE, "the engine said: %s", failure);
		show_progress(event, &shown_ms);
	}
	return error_set(err, ERR_UNAVAILABLE, "it took over an hour");
}

int pull_inspect(const struct engine *engine, const char *name, json_t **image, struct error *err)
{
	struct engine_request inspect = { "GET", FORMAT("/images/%s/json", name),
					  .interruptible = true };
	int status = engine_call(engine, inspect, image, err);

	/* What is built or imported under a short name, Podman files under localhost. */
	if (status != 404 || !engine->is_podman || image_familiar(name) == name)
		return status;
	inspect.path = FORMAT("/images/localhost/%s/json", image_familiar(name));
	return engine_call(engine, inspect, image, err);
}

json_t *pull_if_missing(const struct engine *engine, const struct launch *launch, struct error *err)
{
	const char *name = image_familiar(launch->image);
	json_t *image = NULL;

	if (pull_inspect(engine, launch->image, &image, err) != 404)
		return image;
	if (!launch->may_pull) {
		error_set(err, ERR_UNAVAILABLE,
			  "image: %s is not on this host, and the profile has `pull: never`; "
			  "run `%s pull %s` there",
			  name, backend_names[launch->backend], name);
	} else if (pull(engine, launch, err) < 0) {
		error_prefix(err, "image: cannot pull %s", name);
		error_append(err, "%s",
			     strstr(err->message, "dial tcp")
				     ? "; the engine cannot reach the registry"
				     : "; check its name, or log in (`docker login`; in a policy, "
				       "`registry_auth`)");
	} else {
		pull_inspect(engine, launch->image, &image, err);
	}
	return image;
}
