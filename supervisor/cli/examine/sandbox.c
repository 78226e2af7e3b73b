#include "supervisor/cli/examine/sandbox.h"

#include "common/base/log.h"
#include "supervisor/cli/client.h"

/* So that a command that is killed leaves nothing on a server for long. */
#define LIFETIME_MS (15 * MINUTE_MS)

static int on_event(void *sandbox, const char *name, json_t *data, struct error *err)
{
	if (streq(name, "sandbox") && !*(json_t **)sandbox)
		*(json_t **)sandbox = json_incref(data);
	return client_common_event(name, data, err);
}

static json_t *create(const json_t *body, struct error *err)
{
	AUTO_JSON json_t *sandbox = NULL;
	AUTO_JSON json_t *refusal = NULL;
	const struct request request = { .method = "POST",
					 .path = "/v1/sandboxes",
					 .json = body,
					 .on_event = on_event,
					 .context = &sandbox,
					 .answer = &refusal,
					 .takes_any_status = true };

	if (client_send(&request, err) < 0)
		return NULL;
	if (json_is_string(json_object_get(sandbox, "id")))
		return json_incref(sandbox);
	client_common_event("error", refusal, err);
	if (streq(json_text_or(json_object_get(refusal, "error"), "code", ""), "invalid_request"))
		err->code = ERR_INVALID;
	return NULL;
}

json_t *sandbox_open(const struct options *options, struct error *err)
{
	AUTO_JSON json_t *body =
		json_pack("{sb sI}", "stream", true, "ttl_ms", (json_int_t)LIFETIME_MS);

	if (client_add_sandbox_fields(body, options, err) < 0)
		return NULL;

	json_t *sandbox = create(body, err);

	if (sandbox || !after_prefix(err->message, "ttl_ms:"))
		return sandbox;
	/* The profile's own lifetime is shorter still. */
	json_object_del(body, "ttl_ms");
	return create(body, err);
}

json_t *sandbox_exec(const json_t *sandbox, const json_t *job, struct error *err)
{
	json_t *result = NULL;
	const struct request request = { .method = "POST",
					 .sandbox = json_text_or(sandbox, "id", ""),
					 .path = "/exec",
					 .json = job,
					 .answer = &result };

	return client_send(&request, err) < 0 ? NULL : result;
}

void sandbox_close(json_t **sandbox)
{
	AUTO_JSON json_t *answer = NULL;
	/* Any status, since one that was lost is gone already. */
	const struct request request = { .method = "DELETE",
					 .sandbox = json_text_or(*sandbox, "id", ""),
					 .path = "",
					 .answer = &answer,
					 .takes_any_status = true };
	struct error err;

	if (*sandbox && client_send(&request, &err) < 0)
		log_line("sandbox %s may be left: %s", request.sandbox, err.message);
	json_decref(*sandbox);
	*sandbox = NULL;
}
