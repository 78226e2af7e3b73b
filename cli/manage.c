/* create, ls, stop, rm, renew, token and gc. */
#include "cli/broker.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/sandbox.h"
#include "cli/table.h"
#include "common/base/log.h"
#include "common/base/text.h"

static void print_line(const char *prefix, const char *text)
{
	char escaped[2 * KEY_MAX];

	text_escape(escaped, sizeof(escaped), text);
	printf("%s%s\n", prefix, escaped);
}

static int print_answer(const struct options *options, const json_t *answer, const char *field)
{
	if (options->json)
		return client_print_json(answer);
	print_line("", json_text_or(answer, field, "-"));
	return 0;
}

int command_create(struct options *options, struct error *err)
{
	AUTO_JSON json_t *sandbox =
		client_init(NULL, err) < 0 ? NULL : sandbox_create(options, err);

	return sandbox ? print_answer(options, sandbox, "id") : -1;
}

int command_ls(struct options *options, struct error *err)
{
	static const struct column columns[] = {
		{ "tenant", "TENANT" },      { "id", "ID" },       { "name", "NAME" },
		{ "profile", "PROFILE" },    { "image", "IMAGE" }, { "state", "STATE" },
		{ "expires_at", "EXPIRES" },
	};
	AUTO_JSON json_t *answer = NULL;
	const struct request request = { .method = "GET",
					 .path = options->all ? "/v1/sandboxes?all=true"
							      : "/v1/sandboxes",
					 .answer = &answer };
	size_t skipped = options->all ? 0 : 1;

	if (client_init(NULL, err) < 0 || client_send(&request, err) < 0)
		return -1;
	if (options->json)
		return client_print_json(answer);
	table_print(json_object_get(answer, "sandboxes"), columns + skipped,
		    COUNT(columns) - skipped);
	return 0;
}

static int post_ttl(const struct options *options, const char *path, const char *shown,
		    struct error *err)
{
	AUTO_JSON json_t *body = json_object();
	AUTO_JSON json_t *answer = NULL;
	const struct request request = { .method = "POST",
					 .sandbox = options->operands.items[0],
					 .path = path,
					 .json = body,
					 .answer = &answer };

	client_set_number(body, "ttl_ms", options->ttl_ms);
	if (client_init(NULL, err) < 0 || client_send(&request, err) < 0)
		return -1;
	return print_answer(options, answer, shown);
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
	const struct request request = { .method = "POST", .path = "/v1/gc", .answer = &answer };
	json_t *thing;
	size_t index;

	if (options->policy)
		return broker_become(options, 0, "--gc", (const char *[]){ NULL }, err);
	if (client_init(NULL, err) < 0 || client_send(&request, err) < 0)
		return after_prefix(err->message, "no server")
			       ? error_append(err, "; `cordon gc --policy FILE` needs none")
			       : -1;
	json_array_foreach(json_object_get(answer, "removed"), index, thing)
		print_line("removed ", json_string_value(thing) ?: "");
	return 0;
}

static int send_to_each(const struct options *options, const char *method, const char *path,
			struct error *err)
{
	int status = 0;

	if (client_init(NULL, err) < 0)
		return -1;
	for (size_t i = 0; i < options->operands.count; i++) {
		const struct request request = { .method = method,
						 .sandbox = options->operands.items[i],
						 .path = path };

		if (client_send(&request, err) < 0) {
			log_line("%s", err->message);
			status = EXIT_REFUSED;
		}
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
