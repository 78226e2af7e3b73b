#include "cli/sandbox.h"

#include "cli/client.h"
#include "common/base/log.h"

/* So that a command that is killed leaves nothing on a server for long. */
#define LIFETIME_MS (15 * MINUTE_MS)

void sandbox_add_fields(json_t *body, const struct options *options)
{
	json_t *limits = json_object();

	json_set_number(limits, "memory", options->limits.memory);
	json_set_number(limits, "pids", options->limits.pids);
	json_set_number(limits, "disk", options->limits.disk);
	if (options->limits.millicpus)
		json_object_set_new(limits, "cpus",
				    json_real((double)options->limits.millicpus / 1000));
	json_object_set_new(body, "limits", limits);
	json_set_number(body, "ttl_ms", options->ttl_ms);
	json_set_text(body, "profile", options->profile);
	json_set_text(body, "image", options->image);
	json_set_text(body, "name", options->name);
	json_set_text(body, "snapshot", options->snapshot);
}

static int on_event(void *sandbox, const char *name, json_t *data, struct error *err UNUSED)
{
	if (streq(name, "sandbox") && !*(json_t **)sandbox)
		*(json_t **)sandbox = json_incref(data);
	return 0;
}

json_t *sandbox_create(const struct options *options, struct error *err)
{
	return sandbox_create_with(options, json_object(), err);
}

json_t *sandbox_create_with(const struct options *options, json_t *fields, struct error *err)
{
	AUTO_JSON json_t *body = fields;
	AUTO_JSON json_t *sandbox = NULL;
	const struct request request = { .method = "POST",
					 .path = "/v1/sandboxes",
					 .json = body,
					 .on_event = on_event,
					 .context = &sandbox };

	json_object_set_new(body, "stream", json_true());
	sandbox_add_fields(body, options);
	if (client_send(&request, err) < 0)
		return NULL;
	if (json_is_string(json_object_get(sandbox, "id")))
		return json_incref(sandbox);
	error_set(err, ERR_UNAVAILABLE, "the server's reply has no sandbox");
	return NULL;
}

json_t *sandbox_open(const struct options *options, struct error *err)
{
	struct options brief = *options;

	brief.ttl_ms = LIFETIME_MS;

	json_t *sandbox = sandbox_create(&brief, err);

	/* The profile's own lifetime may be shorter still. */
	return sandbox || !after_prefix(err->message, "ttl_ms:") ? sandbox
								 : sandbox_create(options, err);
}

json_t *sandbox_exec(const json_t *sandbox, const json_t *job, struct error *err)
{
	return client_ask("POST", json_text_or(sandbox, "id", ""), "/exec", job, err);
}

int sandbox_remove(const char *sandbox, struct error *err)
{
	return client_tell("DELETE", sandbox, NULL, NULL, err) < 0 && err->code != ERR_NOT_FOUND
		       ? -1
		       : 0;
}

void sandbox_close(json_t **sandbox)
{
	const char *id = json_text_or(*sandbox, "id", "");
	struct error err;

	if (*sandbox && sandbox_remove(id, &err) < 0)
		log_line("sandbox %s may be left: %s", id, err.message);
	json_decref(*sandbox);
	*sandbox = NULL;
}
