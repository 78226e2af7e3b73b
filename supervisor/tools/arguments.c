#include "supervisor/tools/arguments.h"

#include <ctype.h>
#include <strings.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/wire/message.h"
#include "supervisor/http/reply.h"
#include "supervisor/tools/coerce.h"

#define KEY_LENGTH_MAX 40
#define IGNORED_MAX 8

/* clang-format off */
/*
 * Other tools' names for a parameter, in lower case and with only letters and digits, as names are
 * compared. A ! is for a boolean that says the opposite.
 */
static const struct synonyms {
	const char *ours, *theirs;
} names[] = {
	{ "path", "filepath filename file absolutepath relativepath targetfile paths dir directory "
		  "dirpath folder targetdirectory searchpath" },
	{ "start_line", "offset start from linestart fromline firstline startlineoneindexed" },
	{ "end_line", "end to lineend toline lastline endlineoneindexedinclusive" },
	{ "line_count", "limit numlines maxlines head" },
	{ "append_loc", "linenumbers showlinenumbers" },
	{ "content", "contents text filetext filecontent data" },
	{ "edits", "edit changes replacements" },
	{ "old_text", "oldstring oldstr old search find" },
	{ "new_text", "newstring newstr new replace replacement" },
	{ "pattern", "query regex regexp search searchpattern text" },
	{ "include", "glob globs globpattern filepattern includepattern includes pattern patterns" },
	{ "exclude", "excludes excludepattern excludepatterns ignore" },
	{ "max_depth", "depth" },
	{ "limit", "maxresults headlimit" },
	{ "return_line_numbers", "n linenumber linenumbers showlinenumbers" },
	{ "literal", "f fixedstrings !isregex !isregexp !useregex" },
	{ "ignore_case", "i caseinsensitive !casesensitive" },
	{ "context_lines", "c context" },
	{ "before_context", "b before" },
	{ "after_context", "a after" },
	{ "command", "cmd commandline script" },
	{ "workdir", "workingdir workingdirectory directory dir dirpath" },
	{ "timeout", "timeoutseconds timeoutsecs timeoutsec" },
	{ "language", "lang" },
	{ "source", "code sourcecode script program" },
	{ "id", "processid pid container" },
}, choices[] = {
	{ "file", "f files" },
	{ "dir", "d dirs directory directories folder folders" },
	{ "all", "any both" },
};

#define WRITERS (TOOL_BIT(TOOL_WRITE_FILE) | TOOL_BIT(TOOL_EDIT_FILE))
#define SHELLS (TOOL_BIT(TOOL_EXEC_SHELL_COMMAND) | TOOL_BIT(TOOL_START_PROCESS))
#define TO_APPEND "this tool replaces the whole file; add to one with edit_file, or with >> in a command"

/* To drop one of these would do something else than was asked, and perhaps destroy a file. */
static const struct hazard {
	uint64_t tools;
	const char *name, *value; /* any that is set, if NULL */
	const char *advice;
} hazards[] = {
	{ TOOL_BIT(TOOL_WRITE_FILE), "append", NULL, TO_APPEND },
	{ TOOL_BIT(TOOL_WRITE_FILE), "mode", "append", TO_APPEND },
	{ TOOL_BIT(TOOL_WRITE_FILE), "mode", "a", TO_APPEND },
	{ TOOL_BIT(TOOL_WRITE_FILE), "encoding", "base64", "send text, or use base64 -d in a command" },
	{ TOOL_BIT(TOOL_GREP_SEARCH), "invertmatch", NULL, "run grep -v in a command" },
	{ TOOL_BIT(TOOL_READ_FILE), "tail", NULL, "run tail in a command" },
	{ SHELLS, "dryrun", NULL, "leave it out to go ahead" },
	{ SHELLS, "args", NULL, "put the arguments in \"command\"" },
	{ SHELLS, "env", NULL, "set variables in \"command\", as in A=1 make" },
	{ SHELLS, "stdin", NULL, "give input in \"command\", with a pipe or a here-document" },
	{ TOOL_BIT(TOOL_RUN_CODE) | TOOL_BIT(TOOL_RUN_CELL), "stdin", NULL, "put the input in \"source\"" },
};

/* llama-server's own, when it is an MCP client; and a model's reasons. */
#define NOT_FOR_TOOLS "cwd runtime resp_type description explanation instruction instructions reason"
/* Any other that a writer lacks might have asked it to spare the file. */
#define HARMLESS_TO_WRITERS NOT_FOR_TOOLS " docker_container_id encoding mode line_count " \
	"create_dirs create_directories parents expected_replacements"
/* clang-format on */

/* An object that a model sent. */
struct sent {
	const json_t *object;
	json_t *unused; /* from each folded name that has not been taken, to the name as sent */
	struct allowance *allowance;
	struct error *err;
};

static const char *fold(const char *name, char folded[static KEY_LENGTH_MAX + 1])
{
	size_t size = 0;

	for (; *name && size < KEY_LENGTH_MAX; name++)
		if (isalnum((unsigned char)*name))
			folded[size++] = (char)tolower((unsigned char)*name);
	folded[size] = '\0';
	return folded;
}

static json_t *index_names(const json_t *object)
{
	char folded[KEY_LENGTH_MAX + 1];
	json_t *index = json_object(), *value;
	const char *key;

	json_object_foreach(unconst(object), key, value)
		if (!json_is_null(value) && strnlen(key, KEY_LENGTH_MAX + 1) <= KEY_LENGTH_MAX &&
		    json_object_set_new(index, fold(key, folded), json_string(key)) < 0) {
			json_decref(index);
			return NULL;
		}
	return index;
}

static const char *name_as_sent(const struct sent *sent, const char *folded)
{
	return json_text_or(sent->unused, folded, NULL);
}

static json_t *peek(const struct sent *sent, const char *folded)
{
	const char *name = name_as_sent(sent, folded);

	return name ? json_object_get(sent->object, name) : NULL;
}

static json_t *take(const struct sent *sent, const char *folded)
{
	json_t *value = peek(sent, folded);

	json_object_del(sent->unused, folded);
	return value;
}

/* Copies the next of some words with spaces between. */
static bool next_word(const char **words, char word[static KEY_LENGTH_MAX + 1])
{
	size_t size = strcspn(*words, " ");

	snprintf(word, KEY_LENGTH_MAX + 1, "%.*s", (int)size, *words);
	*words += size + ((*words)[size] == ' ');
	return size;
}

static bool is_one_of(const json_t *value, const char *words)
{
	char word[KEY_LENGTH_MAX + 1];

	while (json_is_plain_text(value) && next_word(&words, word))
		if (strcasecmp(json_string_value(value), word) == 0)
			return true;
	return false;
}

/* What a model that must fill in every field puts in one that it does not want. */
static bool is_blank(const json_t *value)
{
	return !value || json_is_null(value) ||
	       (json_is_string(value) && !json_string_length(value)) ||
	       (json_is_array(value) && !json_array_size(value)) ||
	       (json_is_object(value) && !json_object_size(value));
}

static bool is_set(const json_t *value)
{
	AUTO_JSON json_t *flag = coerce_boolean(value);

	return !is_blank(value) && !json_is_false(flag) && !is_one_of(value, "null none");
}

static const char *synonyms_of(const char *name)
{
	for (size_t i = 0; i < COUNT(names); i++)
		if (streq(names[i].ours, name))
			return names[i].theirs;
	return "";
}

/* Gives NULL if it was not sent. Its own name wins; other names must agree. */
static int find(const struct sent *sent, const char *name, bool is_boolean, json_t **found)
{
	char word[KEY_LENGTH_MAX + 1];
	json_t *exact = json_object_get(sent->object, name), *loose = take(sent, fold(name, word));

	if ((*found = exact && !json_is_null(exact) ? exact : loose))
		return 0;
	for (const char *others = synonyms_of(name); next_word(&others, word);) {
		bool is_opposite = *word == '!';
		json_t *value = peek(sent, word + is_opposite);

		/* "regex": true is no pattern. */
		if (!value || (json_is_boolean(value) && !is_boolean))
			continue;
		take(sent, word + is_opposite);
		if (is_opposite && !is_blank(value))
			value = json_boolean(!is_set(value));
		if (!is_blank(*found) && !is_blank(value) && !json_equal(*found, value))
			return error_set(sent->err, ERR_CONFLICT,
					 "several parameters could mean \"%s\"; send only that one",
					 name);
		if (!*found || !is_blank(value))
			*found = value;
	}
	return 0;
}

/* What is no object, or lacks a text, is left for the caller to refuse. */
static json_t *read_edit(const struct sent *sent)
{
	static const char *const members[] = { "old_text", "new_text" };
	AUTO_JSON json_t *edit = json_object();

	for (size_t i = 0; i < COUNT(members); i++) {
		json_t *value;

		if (find(sent, members[i], false, &value) < 0)
			return NULL;
		if (value)
			json_object_set_new(edit, members[i],
					    coerce_text(value) ?: json_incref(value));
	}
	if (is_set(take(sent, "replaceall")))
		json_object_set_new(edit, "replace_all", json_true());
	return json_incref(edit);
}

static json_t *read_edits(const struct sent *call, const json_t *value)
{
	AUTO_JSON json_t *given =
		json_is_object(value) ? json_pack("[O]", value) : json_incref(unconst(value));
	AUTO_JSON json_t *edits = json_is_array(given) ? json_array() : NULL;
	const json_t *item;
	size_t index;

	json_array_foreach(given, index, item) {
		AUTO_JSON json_t *object = coerce_unwrapped(item, call->allowance);
		AUTO_JSON json_t *unused = index_names(object);
		struct sent sent = { object, unused, call->allowance, call->err };

		if (json_array_append_new(edits, read_edit(&sent)) < 0)
			return NULL;
	}
	return json_incref(edits);
}

static json_t *read_choice(const json_t *value)
{
	for (size_t i = 0; i < COUNT(choices); i++)
		if (is_one_of(value, choices[i].ours) || is_one_of(value, choices[i].theirs))
			return json_string(choices[i].ours);
	return coerce_text(value);
}

/* A parser has taken the file's text for JSON. An array could also be its lines. */
static json_t *read_content(const json_t *value, const char *path)
{
	bool is_for_json = streq(strrchr(path, '.') ?: "", ".json");

	return (*path && json_is_object(value)) || (is_for_json && json_is_array(value))
		       ? coerce_document(value)
		       : coerce_text(value);
}

/* For a type that an array or an object can be, perhaps inside a string. */
static json_t *read_structure(const struct sent *sent, enum parameter_type type,
			      const json_t *given)
{
	AUTO_JSON json_t *value = coerce_unwrapped(given, sent->allowance);
	/* [1] and {} are globs too. */
	bool is_list = json_is_string(json_array_get(value, 0));

	if (type == PARAMETER_EDITS)
		return read_edits(sent, value);
	if (type == PARAMETER_GLOBS)
		return is_list ? coerce_lines(value) : coerce_text(given);
	/* [ "$A" ] is a command too. */
	if (type == PARAMETER_COMMAND)
		return is_list && (value == given || json_array_size(value) > 1)
			       ? coerce_command(value)
			       : json_incref(json_is_string(given) ? unconst(given) : NULL);
	return json_incref(is_list ? value : unconst(given));
}

/* NULL if it cannot be of the parameter's type. */
static json_t *read_value(const struct sent *sent, const struct parameter *parameter,
			  const json_t *value, const char *path)
{
	enum parameter_type type = parameter->type;

	if (type == PARAMETER_INTEGER)
		return coerce_number(value);
	if (type == PARAMETER_SECONDS)
		return coerce_seconds(value);
	if (type == PARAMETER_BOOLEAN)
		return coerce_boolean(value);
	if (type == PARAMETER_CONTENT)
		return read_content(value, path);
	if (type != PARAMETER_STRING)
		return read_structure(sent, type, value);
	if (json_array_size(value) == 1)
		value = json_array_get(value, 0);
	/* A number there is more likely an entry of some list than a file's name. */
	if (streq(parameter->name, "path") && !json_is_string(value))
		return NULL;
	return streq(parameter->name, "type") ? read_choice(value) : coerce_text(value);
}

static int read_parameter(const struct sent *sent, const struct parameter *parameter,
			  json_t *values)
{
	static const char *const expectations[PARAMETER_PAIRS + 1] = {
		[PARAMETER_INTEGER] = "a whole number, such as 10",
		[PARAMETER_SECONDS] = "a number of seconds, such as 30",
		[PARAMETER_BOOLEAN] = "true or false",
		[PARAMETER_EDITS] =
			"a non-empty array, such as [{\"old_text\": \"a\", \"new_text\": \"b\"}]",
	};
	const char *expected = expectations[parameter->type];
	json_t *given;

	if (find(sent, parameter->name, parameter->type == PARAMETER_BOOLEAN, &given) < 0)
		return -1;
	if (!given || (parameter->fallback &&
		       (is_blank(given) || is_one_of(given, expected ? "null none" : "null"))))
		return 0;

	json_t *value = read_value(sent, parameter, given, json_text_or(values, "path", ""));

	if (!value && (parameter->fallback || expected))
		return error_set(sent->err, ERR_CONFLICT, "\"%s\" must be %s", parameter->name,
				 expected ?: "a string");
	return json_object_set_new(values, parameter->name, value ?: json_incref(given)) < 0
		       ? error_no_memory(sent->err)
		       : 0;
}

/* [10, 20], "10-20" or "10:20". */
static int read_range(const struct sent *sent, json_t *values)
{
	const json_t *given = take(sent, "viewrange") ?: take(sent, "linerange") ?: take(sent, "range") ?: take(sent, "lines");
	AUTO_JSON json_t *range = coerce_unwrapped(given, sent->allowance);
	const char *text = json_string_value(range) ?: "", *between = strpbrk(text, "-:,");
	AUTO_JSON json_t *ends =
		between ? json_pack("[s% s]", text, (size_t)(between - text), between + 1)
			: json_incref(range);

	if (is_blank(given))
		return 0;
	if (json_array_size(ends) != 2 ||
	    json_object_set_new(values, "start_line", coerce_number(json_array_get(ends, 0))) < 0 ||
	    json_object_set_new(values, "end_line", coerce_number(json_array_get(ends, 1))) < 0)
		return error_set(sent->err, ERR_CONFLICT,
				 "give the lines as two numbers, \"start_line\" and \"end_line\"");
	return 0;
}

/* Where other tools have not just another name, but another shape. */
static int read_shapes(const struct sent *sent, enum tool tool, json_t *values)
{
	if (tool == TOOL_READ_FILE && !json_object_get(values, "end_line"))
		return read_range(sent, values);
	if ((tool == TOOL_GREP_SEARCH || tool == TOOL_FILE_GLOB_SEARCH) &&
	    !json_object_get(values, "path"))
		json_object_set_new(values, "path", json_string("."));
	/* Any other `cwd` is likely llama-server's, which names a folder of the host's. */
	const char *cwd = json_string_value(peek(sent, "cwd")) ?: "/";

	if (TOOL_BIT(tool) & SHELLS && !json_object_get(values, "workdir") &&
	    (*cwd != '/' || path_is_within(cwd, SANDBOX_WORKSPACE)))
		json_object_set(values, "workdir", take(sent, "cwd"));
	if (tool == TOOL_EDIT_FILE && !json_array_size(json_object_get(values, "edits"))) {
		AUTO_JSON json_t *edit = read_edit(sent);

		if (json_object_size(edit))
			json_object_set_new(values, "edits", json_pack("[O]", edit));
	}
	if (json_object_get(json_array_get(json_object_get(values, "edits"), 0), "replace_all"))
		json_object_set_new(values, "replace_all", json_true());
	return 0;
}

static int check_hazards(const struct sent *sent, enum tool tool)
{
	for (const struct hazard *each = hazards; each < hazards + COUNT(hazards); each++) {
		const json_t *value = peek(sent, each->name);

		if ((each->tools & TOOL_BIT(tool)) &&
		    (each->value ? is_one_of(value, each->value) : is_set(value)))
			return error_set(sent->err, ERR_CONFLICT,
					 "there is no parameter \"%s\", so nothing was done; %s",
					 name_as_sent(sent, each->name), each->advice);
	}
	return 0;
}

static int check_writer(const struct sent *sent)
{
	const char *folded;
	json_t *name;

	json_object_foreach(sent->unused, folded, name)
		/* To overwrite is what it does unasked. */
		if (streq(folded, "overwrite") != is_set(peek(sent, folded)) &&
		    !is_one_of(name, HARMLESS_TO_WRITERS))
			return error_set(sent->err, ERR_CONFLICT,
					 "there is no parameter \"%s\", so nothing was done; leave "
					 "it out to go ahead",
					 json_string_value(name));
	return 0;
}

static void list_ignored(const struct sent *sent, struct buffer *list)
{
	size_t count = 0;
	const char *folded;
	json_t *name;

	json_object_foreach(sent->unused, folded, name)
		if (count < IGNORED_MAX && is_set(peek(sent, folded)) &&
		    text_is_made_of(json_string_value(name), CHARS_ALNUM "-_") &&
		    !is_one_of(name, NOT_FOR_TOOLS))
			buffer_printf(list, "%s%s", count++ ? ", " : "", json_string_value(name));
}

int arguments_read(struct arguments *arguments, enum tool tool, const json_t *given,
		   struct error *err)
{
	struct allowance allowance = ALLOWANCE_AT_START;
	AUTO_JSON json_t *object = coerce_unwrapped(given, &allowance);
	AUTO_JSON json_t *unused = index_names(object);
	const struct sent sent = { object, unused, &allowance, err };

	if (!unused || !(arguments->values = json_object()))
		return error_no_memory(err);
	for (const struct parameter *each = catalog[tool].parameters; each->name; each++)
		if (read_parameter(&sent, each, arguments->values) < 0)
			return -1;
	if (read_shapes(&sent, tool, arguments->values) < 0 || check_hazards(&sent, tool) < 0 ||
	    (TOOL_BIT(tool) & WRITERS && check_writer(&sent) < 0))
		return -1;
	list_ignored(&sent, &arguments->ignored);
	return 0;
}

void arguments_done(struct arguments *arguments)
{
	json_decrefp(&arguments->values);
	buffer_done(&arguments->ignored);
}
