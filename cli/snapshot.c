/* snapshot create, ls and rm. */
#include <curl/curl.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/table.h"
#include "common/base/log.h"

int command_snapshot_create(struct options *options, struct error *err)
{
	AUTO_JSON json_t *body = json_object();

	json_set_text(body, "name", options->name);

	AUTO_JSON json_t *snapshot =
		client_ask("POST", options->operands.items[0], "/snapshots", body, err);

	return print_answer(snapshot, "id", options->json);
}

int command_snapshot_ls(struct options *options, struct error *err)
{
	static const struct column columns[] = {
		{ "tenant", "TENANT" },      { "id", "ID" },       { "name", "NAME" },
		{ "profile", "PROFILE" },    { "image", "IMAGE" }, { "size", "SIZE" },
		{ "created_at", "CREATED" },
	};
	AUTO_JSON json_t *answer = client_ask(
		"GET", NULL, options->all ? "/v1/snapshots?all=true" : "/v1/snapshots", NULL, err);
	json_t *snapshots = json_object_get(answer, "snapshots"), *snapshot;
	size_t skipped = options->all ? 0 : 1, index;

	if (!answer)
		return -1;
	if (options->json)
		return json_print(answer);
	json_array_foreach(snapshots, index, snapshot)
		json_set_text(snapshot, "size", size_of(json_int(snapshot, "size_bytes")));
	table_print(snapshots, columns + skipped, COUNT(columns) - skipped);
	return 0;
}

int command_snapshot_rm(struct options *options, struct error *err)
{
	int status = 0;

	for (size_t i = 0; i < options->operands.count; i++) {
		AUTO_FREE char *snapshot = allocated(curl_escape(options->operands.items[i], 0));

		if (client_tell("DELETE", NULL, FORMAT("/v1/snapshots/%s", snapshot), NULL, err) <
		    0) {
			log_line("%s", err->message);
			status = EXIT_REFUSED;
		}
	}
	return status;
}
