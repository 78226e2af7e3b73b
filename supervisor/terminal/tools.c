/* The file routes that are Cordon's own tools. */
#include "supervisor/terminal/state.h"
#include "supervisor/tools/answer.h"
#include "supervisor/tools/run.h"

static void on_offer(struct exchange *exchange)
{
	tool_run(exchange, ((struct terminal *)exchange->state)->tool, exchange->collected);
}

static json_t *matches_of_glob(const json_t *answer)
{
	json_t *matches = json_array(), *entry;
	size_t index;

	json_array_foreach(json_object_get(answer, "entries"), index, entry)
		json_array_append_new(
			matches,
			json_pack("{sO ss}", "path", json_object_get(entry, "path"), "type",
				  streq(json_text_or(entry, "type", ""), "dir") ? "directory"
										: "file"));
	return json_pack("{sO so sb}", "path", json_object_get(answer, "base"), "matches", matches,
			 "truncated", json_array_size(matches) == TOOL_MATCHES_MAX);
}

static void on_answer(struct exchange *exchange, json_t *taken)
{
	enum tool tool = ((struct terminal *)exchange->state)->tool;
	AUTO_JSON json_t *answer = taken;

	if (json_object_get(answer, "error"))
		reply_failure(exchange, ERR_INVALID, "%s", json_text_or(answer, "error", ""));
	else if (tool == TOOL_EDIT_FILE)
		terminal_describe_file(exchange);
	else if (tool == TOOL_FILE_GLOB_SEARCH)
		reply_json(exchange, MHD_HTTP_OK, matches_of_glob(answer));
	else
		reply_json(exchange, MHD_HTTP_OK,
			   json_pack("{sO}", "matches", answer_text(answer)));
}

/* Takes the parameters. */
static void call_tool(struct exchange *exchange, enum tool tool, const char *path,
		      json_t *parameters)
{
	static const struct invocation_handler handler = { on_offer, NULL, on_answer };
	struct terminal *it = exchange->state;

	it->tool = tool;
	it->invocation.handler = &handler;
	exchange->collected = parameters;
	exchange->on_close = tool_close;
	if (!path ||
	    json_object_set_new(parameters, "path", json_string(terminal_path(exchange, path))) < 0)
		reply_failure(exchange, ERR_INVALID,
			      "a path or a pattern is missing, or is not UTF-8");
	else
		invocation_ask_offer_here(exchange);
}

void terminal_replace(struct exchange *exchange)
{
	json_t *edits = json_array(), *each;
	size_t index, multiple = 0;

	json_array_foreach(json_object_get(exchange->parsed, "replacements"), index, each) {
		json_array_append_new(edits, json_pack("{sO? sO?}", "old_text",
						       json_object_get(each, "target"), "new_text",
						       json_object_get(each, "replacement")));
		multiple += json_is_true(json_object_get(each, "allow_multiple"));
		if (json_is_number(json_object_get(each, "start_line")) ||
		    json_is_number(json_object_get(each, "end_line")))
			reply_failure(exchange, ERR_INVALID,
				      "replacements: give no lines, and add nearby text to the "
				      "target until it is unique");
	}
	if (multiple && multiple < json_array_size(edits))
		reply_failure(
			exchange, ERR_INVALID,
			"allow_multiple: give it to all of a call's replacements, or to none");
	if (exchange->status)
		json_decref(edits);
	else
		call_tool(exchange, TOOL_EDIT_FILE, terminal_text(exchange, "path", NULL),
			  json_pack("{so sb}", "edits", edits, "replace_all", multiple > 0));
}

void terminal_grep(struct exchange *exchange)
{
	/* clang-format off */
	call_tool(exchange, TOOL_GREP_SEARCH, terminal_text(exchange, "path", "."), json_pack("{ss ss* sb sb sb}",
		"pattern", terminal_text(exchange, "query", NULL),
		"include", terminal_text(exchange, "include", NULL),
		"literal", !terminal_switch(exchange, "regex", true),
		"ignore_case", terminal_switch(exchange, "case_insensitive", false),
		"return_line_numbers", true));
	/* clang-format on */
}

void terminal_glob(struct exchange *exchange)
{
	const char *type = terminal_text(exchange, "type", "");

	/* clang-format off */
	call_tool(exchange, TOOL_FILE_GLOB_SEARCH, terminal_text(exchange, "path", "."), json_pack("{ss ss* ss}",
		"include", terminal_text(exchange, "pattern", NULL),
		"exclude", terminal_text(exchange, "exclude", NULL),
		"type", streq(type, "file") ? "file" : streq(type, "directory") ? "dir" : "all"));
	/* clang-format on */
}
