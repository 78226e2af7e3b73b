#include "broker/launch/docker/pull.h"

#include <sodium.h>

#include "common/base/image.h"
#include "common/wire/login.h"

#define PULL_TIMEOUT_MS (2 * MINUTE_MS)
#define PULL_MAX_MS HOUR_MS

/* Makes a text of it. With no login, that is empty. */
static int make_auth_header(const struct login *login, const char *image, struct buffer *header)
{
	const int variant = sodium_base64_VARIANT_URLSAFE;
	AUTO_JSON json_t *auth = json_pack("{ss%}", "serveraddress", image, strcspn(image, "/"));

	if (!login->secret)
		return buffer_append(header, "", 1);

	AUTO_FREE char *plain =
		json_object_update(auth, login->secret) < 0 ? NULL : json_dumps(auth, JSON_COMPACT);
	size_t capacity = sodium_base64_encoded_len(strlen(plain ?: ""), variant);
	AUTO_FREE char *encoded = malloc(capacity);

	if (!plain || !encoded)
		return -1;
	sodium_bin2base64(encoded, capacity, (const uint8_t *)plain, strlen(plain), variant);
	return buffer_printf(header, "X-Registry-Auth: %s\r\n", encoded) |
	       buffer_append(header, "", 1);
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

static int pull(const struct engine *engine, const struct launch *launch, const struct login *login,
		struct error *err)
{
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };
	AUTO_BUFFER struct buffer header = { 0 };

	if (make_auth_header(login, launch->image, &header) < 0)
		return error_no_memory(err);

	/* Podman says nothing while it unpacks a layer. */
	const struct engine_request request = {
		"POST",
		FORMAT("/images/create?fromImage=%s", launch->image),
		.header = (const char *)buffer_bytes(&header),
		.interruptible = true,
		.timeout_ms = engine->is_podman ? IMAGE_WORK_MAX_MS : PULL_TIMEOUT_MS,
		.slow_work = engine->is_podman ? "Podman is still pulling the image" : NULL
	};
	uint64_t shown_ms = 0, deadline_ms = now_ms() + PULL_MAX_MS;

	launcher_progress(FORMAT("pulling %s", image_familiar(launch->image)));
	if (engine_open(engine, request, &reply, err) < 0)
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
	AUTO_LOGIN struct login login = { 0 };
	json_t *image = NULL;

	if (pull_inspect(engine, launch->image, &image, err) != 404)
		return image;
	if (!launch->may_pull) {
		error_set(err, ERR_UNAVAILABLE,
			  "image: %s is not on this host, and the profile has `pull: never`; "
			  "run `%s pull %s` there",
			  name, backend_names[launch->backend], name);
	} else if (login_find(&login, launch->registry_auth, launch->image, err) < 0) {
		error_prefix(err, "image: cannot pull %s", name);
	} else if (launcher_drop_for_cleanup(launch, err) < 0) {
		return NULL;
	} else if (pull(engine, launch, &login, err) < 0) {
		error_prefix(err, "image: cannot pull %s", name);
		if (strstr(err->message, "dial tcp"))
			error_append(err, "; the engine cannot reach the registry");
		else
			login_advise(&login, err);
	} else {
		pull_inspect(engine, launch->image, &image, err);
	}
	return image;
}
