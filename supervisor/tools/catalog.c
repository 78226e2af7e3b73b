#include "supervisor/tools/catalog.h"

/* clang-format off */
#define PARAMETERS(...) (const struct parameter[]){ __VA_ARGS__, { 0 } }
#define NO_PARAMETERS (const struct parameter[]){ { 0 } }
#define PATH(what) { "path", PARAMETER_STRING, NULL, \
	what ". It may be absolute, start with ~, or be relative to the working directory." }
#define GLOBS \
	{ "include", PARAMETER_STRING, "**", \
	  "Glob that a path must match. Without a slash it is about the file's name, at any depth " \
	  "(*.c). * stays within one name and ** crosses directories. There are no braces." }, \
	{ "exclude", PARAMETER_STRING, "", "Glob of the paths to leave out." }
#define TIMEOUT { "timeout", PARAMETER_INTEGER, "10", "Seconds until it is killed. The default is 10." }

const struct tool_entry catalog[TOOL_COUNT] = {
	[TOOL_READ_FILE] = { "Read file",
		"Read a text file. One call returns up to 16 KiB, so give start_line and end_line "
		"for a larger file.",
		false, PARAMETERS(
		PATH("The file"),
		{ "start_line", PARAMETER_INTEGER, "1", "First line to return, counting from 1." },
		{ "end_line", PARAMETER_INTEGER, "-1",
		  "Last line to return. The default, -1, is the end of the file." },
		{ "append_loc", PARAMETER_BOOLEAN, "0", "Put its number before each line." }) },
	[TOOL_FILE_GLOB_SEARCH] = { "File search",
		"Find files or directories by name below a directory. In a git repository, a search "
		"for files leaves out what git ignores.",
		false, PARAMETERS(
		PATH("The directory to search"),
		GLOBS,
		{ "type", PARAMETER_STRING, "file", "What to list: file (the default), dir or all." },
		{ "max_depth", PARAMETER_INTEGER, "0",
		  "Levels to go down: 1 for direct children. The default, 0, has no limit." },
		{ "limit", PARAMETER_INTEGER, "100", "Most entries to return, up to 100." }) },
	[TOOL_GREP_SEARCH] = { "Grep search",
		"Find the lines that match a regular expression, in a file or below a directory. "
		"It stops at 100 matches, and leaves out what git ignores.",
		false, PARAMETERS(
		PATH("The file or directory to search"),
		{ "pattern", PARAMETER_STRING, NULL,
		  "Regular expression, as in JavaScript or Perl. Each line is tried alone." },
		GLOBS,
		{ "return_line_numbers", PARAMETER_BOOLEAN, "0", "Show each match's line number." },
		{ "literal", PARAMETER_BOOLEAN, "0", "Take the pattern as plain text." },
		{ "ignore_case", PARAMETER_BOOLEAN, "0", "Ignore the case of ASCII letters." },
		{ "context_lines", PARAMETER_INTEGER, "0",
		  "Lines to show before and after each match." }) },
	[TOOL_EXEC_SHELL_COMMAND] = { "Execute shell command",
		"Run a command with sh, and get its output and exit code. It has no input. Files and "
		"background processes stay for later calls; variables and cd do not.",
		true, PARAMETERS(
		{ "command", PARAMETER_STRING, NULL, "The command line." },
		TIMEOUT,
		{ "max_output_size", PARAMETER_INTEGER, "-1",
		  "Bytes of output to keep, up to 16384, which is the default." }) },
	[TOOL_WRITE_FILE] = { "Write file",
		"Create a file or replace all of its content. Missing directories are made.",
		true, PARAMETERS(
		PATH("The file"),
		{ "content", PARAMETER_CONTENT, NULL, "The file's whole new content." }) },
	[TOOL_EDIT_FILE] = { "Edit file",
		"Replace pieces of text in a file. Either every edit is made, or none is.",
		true, PARAMETERS(
		PATH("The file"),
		{ "edits", PARAMETER_EDITS, NULL,
		  "The replacements. Each is looked for in the file as it was before the call, and "
		  "they may not overlap." }) },
	[TOOL_GET_INFO] = { "Get Runtime Info",
		"Get the operating system and the working directory of the place where tools run.",
		false, NO_PARAMETERS },
	[TOOL_GET_DATETIME] = { "Get Date & Time",
		"Get the current date and time, in ISO 8601.",
		false, NO_PARAMETERS },
	[TOOL_RUN_CODE] = { "Run code",
		"Run a program in a fresh sandbox with no network, and get its output and exit code. "
		"Nothing is kept for the next call, and only mounted folders are shared with other tools.",
		true, PARAMETERS(
		{ "language", PARAMETER_STRING, NULL, "The program's language." },
		{ "source", PARAMETER_CONTENT, NULL, "The program. Have it print what you want to see." },
		TIMEOUT) },
};
/* clang-format on */

bool catalog_offers(const struct offer *offer, enum tool tool)
{
	return tool != TOOL_NONE && tools_include(offer->tools, tool) &&
	       (tool != TOOL_RUN_CODE || offer->languages.count);
}

enum tool catalog_find(const struct offer *offer, const char *name)
{
	for (enum tool tool = 0; tool < TOOL_COUNT; tool++)
		if (streq(tool_names[tool], name) && catalog_offers(offer, tool))
			return tool;
	return TOOL_NONE;
}

static json_t *describe_edit(void)
{
	/* clang-format off */
	return json_pack("{ss s{s{ss ss} s{ss ss}} s[ss]}", "type", "object", "properties",
		"old_text", "type", "string", "description",
			"Text that occurs exactly once in the file. Add nearby lines until it does.",
		"new_text", "type", "string", "description", "Text to put in its place.",
		"required", "old_text", "new_text");
	/* clang-format on */
}

static json_t *describe_parameter(const struct offer *offer, const struct parameter *parameter)
{
	static const char *const type_names[] = { [PARAMETER_STRING] = "string",
						  [PARAMETER_CONTENT] = "string",
						  [PARAMETER_INTEGER] = "integer",
						  [PARAMETER_BOOLEAN] = "boolean",
						  [PARAMETER_EDITS] = "array" };
	json_t *schema = json_pack("{ss ss}", "type", type_names[parameter->type], "description",
				   parameter->description);

	if (parameter->type == PARAMETER_EDITS)
		json_object_set_new(schema, "items", describe_edit());
	if (streq(parameter->name, "timeout") && offer->max_timeout_ms < UNLIMITED)
		json_object_set_new(schema, "description",
				    json_sprintf("%s The most is %.10g.", parameter->description,
						 (double)offer->max_timeout_ms / SECOND_MS));
	if (streq(parameter->name, "language")) {
		json_t *names = json_array();

		for (size_t i = 0; i < offer->languages.count; i++)
			json_array_append_new(names, json_string(offer->languages.items[i]));
		json_object_set_new(schema, "enum", names);
	}
	return schema;
}

json_t *catalog_schema(const struct offer *offer, enum tool tool)
{
	AUTO_JSON json_t *required = json_array();
	json_t *properties = json_object();

	for (const struct parameter *each = catalog[tool].parameters; each->name; each++) {
		json_object_set_new(properties, each->name, describe_parameter(offer, each));
		if (!each->fallback)
			json_array_append_new(required, json_string(each->name));
	}
	return json_pack("{ss so sO*}", "type", "object", "properties", properties, "required",
			 json_array_size(required) ? required : NULL);
}
