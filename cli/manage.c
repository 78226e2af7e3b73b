/* create, fork, ls, stop, rm, renew, token, gc, reload and restart. */
#include "cli/client.h"

#include "cli/commands.h"
#include "cli/flags_policy.h"
#include "cli/sandbox.h"
#include "cli/server.h"
#include "cli/table.h"
#include "common/base/log.h"
#include <curl/curl.h>

static json_t *labels_of(const struct options *options)
{
	json_t *labels = json_object();

	for (size_t i = 0; i < options->labels.count; i++) {
		const char *label = require_utf8("--label", options->labels.items[i]);
		const char *equals = strchr(label, '=');

		if (!equals)
			fatal("--label: expected NAME=VALUE, found \"%.100s\"", label);
		json_object_setn_new(labels, label, (size_t)(equals - label),
				     json_string(equals + 1));
	}
	return labels;
}

int command_create(struct options *options, struct error *err)
{
	json_t *env = json_object();
	json_t *fields = json_pack("{so so}", "env", env, "labels", labels_of(options));

	for (size_t i = 0; i < options->env.count; i++)
		flags_set_env(env, options->env.items[i]);
	if (options->egress.count == 1 && streq(*options->egress.items, "none"))
		json_object_set_new(fields, "egress", json_array());
	else if (options->egress.count)
		json_set_list(fields, "egress", options->egress);

	AUTO_JSON json_t *sandbox = sandbox_create_with(options, fields, err);

	return print_answer(sandbox, "id", options->json);
}

int command_fork(struct options *options, struct error *err)
{
	AUTO_JSON json_t *body = json_pack("{so}", "labels", labels_of(options));
	json_t *sandbox;
	size_t index;

	json_set_number(body, "count", options->count);
	json_set_number(body, "ttl_ms", options->ttl_ms);

	AUTO_JSON json_t *answer =
		client_ask("POST", options->operands.items[0], "/fork", body, err);

	if (!answer)
		return -1;
	if (options->json)
		return json_print(answer);
	json_array_foreach(json_object_get(answer, "sandboxes"), index, sandbox)
		print_answer(sandbox, "id", false);
	return 0;
}

int command_ls(struct options *options, struct error *err)
{
	static const struct column columns[] = {
		{ "tenant", "TENANT" },      { "id", "ID" },       { "name", "NAME" },
		{ "profile", "PROFILE" },    { "image", "IMAGE" }, { "state", "STATE" },
		{ "expires_at", "EXPIRES" },
	};
	char *path = FORMAT("/v1/sandboxes?all=%s", options->all ? "true" : "false");

	for (size_t i = 0; i < options->labels.count; i++) {
		AUTO_FREE char *label = curl_escape(options->labels.items[i], 0);

		if (!label || path_format(path, "%s", FORMAT("%s&label=%s", path, label)) < 0)
			fatal("--label: they are too long");
	}

	AUTO_JSON json_t *answer = client_ask("GET", NULL, path, NULL, err);
	size_t skipped = options->all ? 0 : 1;

	if (!answer)
		return -1;
	if (options->json)
		return json_print(answer);
	table_print(json_object_get(answer, "sandboxes"), columns + skipped,
		    COUNT(columns) - skipped);
	return 0;
}

static int post_ttl(const struct options *options, const char *path, const char *shown,
		    struct error *err)
{
	AUTO_JSON json_t *body = json_object();

	json_set_number(body, "ttl_ms", options->ttl_ms);

	AUTO_JSON json_t *answer = client_ask("POST", options->operands.items[0], path, body, err);

	return print_answer(answer, shown, options->json);
}

int command_renew(struct options *options, struct error *err)
{
	return post_ttl(options, "/renew", "expires_at", err);
}

int command_token(struct options *options, struct error *err)
{
	return post_ttl(options, "/tokens", "token", err);
}

int command_gc(struct options *options, struct error *err)
{
	AUTO_JSON json_t *answer = NULL;
	json_t *thing;
	size_t index;

	if (options->policy)
		server_become(options, 0, (const char *[]){ "--gc", NULL });
	if (!(answer = client_ask("POST", NULL, "/v1/gc", NULL, err)))
		return after_prefix(err->message, "no server")
			       ? error_append(err, "; `cordon gc --policy FILE` needs none")
			       : -1;
	json_array_foreach(json_object_get(answer, "removed"), index, thing)
		print_line("removed ", json_string_value(thing) ?: "");
	return 0;
}

/* A refusal has a line for each fault. */
int command_reload(struct options *options UNUSED, struct error *err)
{
	if (client_tell("POST", NULL, "/v1/reload", NULL, err) == 0)
		return 0;
	for (char *rest = err->message, *line; (line = strsep(&rest, "\n"));)
		log_line("%s", line);
	return EXIT_REFUSED;
}

#define RESTART_TIMEOUT_S 60

/* The answer comes from the old build. Until the new one has taken over, a request gets a 503. */
int command_restart(struct options *options UNUSED, struct error *err)
{
	AUTO_JSON json_t *status = NULL;
	const struct request health = { "GET", .path = "/v1/status", .answer = &status,
					.timeout_s = RESTART_TIMEOUT_S };
	uint64_t deadline_ms = now_ms() + RESTART_TIMEOUT_S * SECOND_MS;

	if (client_tell("POST", NULL, "/v1/restart", NULL, err) < 0)
		return -1;
	while (client_send(&health, err) < 0) {
		if (now_ms() >= deadline_ms)
			return error_prefix(err, "the server has not come back");
		usleep(20000);
	}
	if (json_flag(json_object_get(status, "host"), "restart_failed"))
		fatal("the restart failed, and the old build goes on; the server's log says why");
	return 0;
}

static int send_to_each(const struct options *options, const char *method, const char *path,
			struct error *err)
{
	int status = 0;

	for (size_t i = 0; i < options->operands.count; i++)
		if (client_tell(method, options->operands.items[i], path, NULL, err) < 0) {
			log_line("%s", err->message);
			status = EXIT_REFUSED;
		}
	return status;
}

int command_stop(struct options *options, struct error *err)
{
	return send_to_each(options, "POST", "/stop", err);
}

int command_rm(struct options *options, struct error *err)
{
	return send_to_each(options, "DELETE", "", err);
}
