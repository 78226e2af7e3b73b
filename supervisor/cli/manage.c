/* create, ls and rm. */
#include "common/base/log.h"
#include "common/base/text.h"
#include "supervisor/cli/client.h"
#include "supervisor/cli/commands.h"

#define CELL_MAX 256

static int on_create_event(void *context, const char *name, json_t *data, struct error *err)
{
	if (streq(name, "sandbox") && !*(json_t **)context)
		*(json_t **)context = json_incref(data);
	return client_common_event(name, data, err);
}

static int cell_of(const json_t *sandbox, const char *field, char cell[static CELL_MAX])
{
	text_escape(cell, CELL_MAX, json_text_or(sandbox, field, "-"));
	return (int)strlen(cell);
}

int command_create(struct options *options, struct error *err)
{
	AUTO_JSON json_t *body = json_pack("{sb}", "stream", true);
	AUTO_JSON json_t *sandbox = NULL;
	const struct request request = { .method = "POST",
					 .path = "/v1/sandboxes",
					 .json = body,
					 .on_event = on_create_event,
					 .context = &sandbox };
	char id[CELL_MAX];

	if (client_init(NULL, err) < 0 || client_add_sandbox_fields(body, options, err) < 0 ||
	    client_send(&request, err) < 0)
		return -1;
	if (!sandbox)
		return error_set(err, ERR_UNAVAILABLE, "the server's reply has no sandbox");
	if (options->json)
		return client_print_json(sandbox);
	cell_of(sandbox, "id", id);
	printf("%s\n", id);
	return 0;
}

static void print_table(json_t *rows)
{
	static const char *const fields[] = { "id",    "name",  "profile",
					      "image", "state", "expires_at" };
	int widths[COUNT(fields)] = { 0 };
	char cell[CELL_MAX];
	json_t *row;
	size_t index;

	json_array_insert_new(rows, 0,
			      json_pack("{ss ss ss ss ss ss}", "id", "ID", "name", "NAME",
					"profile", "PROFILE", "image", "IMAGE", "state", "STATE",
					"expires_at", "EXPIRES"));
	json_array_foreach(rows, index, row)
		for (size_t i = 0; i + 1 < COUNT(fields); i++) {
			int width = cell_of(row, fields[i], cell) + 2;

			widths[i] = MAX(widths[i], width);
		}
	json_array_foreach(rows, index, row) {
		for (size_t i = 0; i < COUNT(fields); i++) {
			cell_of(row, fields[i], cell);
			printf("%-*s", widths[i], cell);
		}
		printf("\n");
	}
}

int command_ls(struct options *options, struct error *err)
{
	AUTO_JSON json_t *answer = NULL;
	const struct request request = { .method = "GET",
					 .path = "/v1/sandboxes",
					 .answer = &answer };

	if (client_init(NULL, err) < 0 || client_send(&request, err) < 0)
		return -1;
	if (options->json)
		return client_print_json(answer);
	print_table(json_object_get(answer, "sandboxes"));
	return 0;
}

int command_rm(struct options *options, struct error *err)
{
	int status = 0;

	if (client_init(NULL, err) < 0)
		return -1;
	for (size_t i = 0; i < options->operands.count; i++) {
		const struct request request = { .method = "DELETE",
						 .sandbox = options->operands.items[i],
						 .path = "" };

		if (client_send(&request, err) < 0) {
			log_line("%s", err->message);
			status = EXIT_REFUSED;
		}
	}
	return status;
}
