#include "broker/launch/docker/leftovers.h"

#include "broker/launch/launcher.h"
#include "broker/launch/lock.h"

int leftovers_remove_container(const struct engine *engine, const char *sandbox_id,
			       struct error *err)
{
	const struct engine_request removal = {
		"DELETE", FORMAT("/containers/cordon-%s?force=1&v=1", sandbox_id)
	};
	const struct engine_request wait = {
		"POST", FORMAT("/containers/cordon-%s/wait?condition=removed", sandbox_id)
	};
	AUTO_JSON json_t *outcome = NULL;
	int status = engine_call(engine, removal, NULL, err);

	if (status == 404)
		return 0;
	/* AutoRemove got there first. Wait for it, so that "removed" means gone. */
	if (status == 409)
		status = engine_call(engine, wait, &outcome, err);
	return engine_succeeded(status) || status == 404 ? 1 : -1;
}

/* Labels pass into an image that is committed from a sandbox, and from it to others' containers. */
static bool is_ours(const json_t *container, const char *server_id, const char *sandbox_id)
{
	const char *name =
		json_string_value(json_array_get(json_object_get(container, "Names"), 0));

	return streq(text_at(container, "Labels", "cordon.server"), server_id) &&
	       streq(after_prefix(name ?: "", "/cordon-") ?: "", sandbox_id);
}

/* Those of one kind that have the server's label. */
static int list_ours(const struct engine *engine, const char *kind, const char *server_id,
		     json_t **list, struct error *err)
{
	const char *path =
		FORMAT("%s?all=1&" ENGINE_FILTER("label", "cordon.server=%s"), kind, server_id);
	int status = engine_call(engine, (struct engine_request){ "GET", path }, list, err);

	return engine_succeeded(status) ? 0 : -1;
}

/* Docker, when it starts again, removes our containers but not their volumes. */
static int sweep_volumes(const struct engine *engine, const char *server_id, struct error *err)
{
	AUTO_JSON json_t *list = NULL;
	json_t *volume;
	size_t index;

	if (list_ours(engine, "/volumes", server_id, &list, err) < 0)
		return -1;
	json_array_foreach(json_object_get(list, "Volumes"), index, volume) {
		const json_t *labels = json_object_get(volume, "Labels");
		const char *path = FORMAT("/volumes/%s", text_at(volume, "Name"));

		if (streq(text_at(labels, "cordon.server"), server_id) &&
		    lock_is_free(text_at(labels, "cordon.sandbox")))
			engine_call(engine, (struct engine_request){ "DELETE", path }, NULL, err);
	}
	return 0;
}

static int sweep_containers(const struct engine *engine, const char *server_id, struct error *err)
{
	AUTO_JSON json_t *containers = NULL;
	json_t *container;
	size_t index;
	int result = 0;

	if (list_ours(engine, "/containers/json", server_id, &containers, err) < 0)
		return -1;
	json_array_foreach(containers, index, container) {
		const char *id = text_at(container, "Labels", "cordon.sandbox");

		if (!is_ours(container, server_id, id) || !lock_is_free(id))
			continue;

		int removed = leftovers_remove_container(engine, id, err);

		if (removed < 0)
			result = error_prefix(err, "container cordon-%s", id);
		else if (removed)
			launcher_progress(FORMAT("container cordon-%s", id));
	}
	return result;
}

int leftovers_sweep(const struct launch *spec, struct error *err)
{
	struct engine engine;
	int result = engine_init(&engine, spec, err) < 0 || launcher_drop_for_cleanup(spec, err) < 0
			     ? -1
			     : sweep_containers(&engine, spec->server_id, err);

	if (result == 0 && spec->backend == BACKEND_DOCKER)
		result = sweep_volumes(&engine, spec->server_id, err);
	engine_done(&engine);
	return result;
}
