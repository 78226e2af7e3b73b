#include "supervisor/tools/spec.h"

#include <endian.h>
#include <inttypes.h>

#include "supervisor/http/reply.h"

#define DOCKER_VALUES_MAX 512
#define ARGV_MAX (DOCKER_VALUES_MAX + 64)
#define DOCKER_VALUE_SIZE_MAX (64 * KIB)
/* A search stops by itself after three quarters of this. */
#define BUILT_IN_TIMEOUT_MS (20 * SECOND_MS)
/* What Linux allows one argument. */
#define TEXT_MAX (128 * KIB - 1)
/* The runner gives a shell more, in pieces. This leaves room in a frame for the rest of the job. */
#define COMMAND_MAX MIB

/* The parameter that is being read. Each of its values becomes one NAME=VALUE in the job's argv. */
struct reading {
	const char *name;
	struct tool_spec *spec;
	struct error *err;
};

/* NULL is for a lack of memory. */
static int push(struct tool_spec *spec, const char *word, struct error *err)
{
	if (!word || spec->job.argv.count == ARGV_MAX)
		return error_no_memory(err);
	spec->job.argv.items[spec->job.argv.count++] = word;
	return 0;
}

int spec_add(struct tool_spec *spec, const char *name, const char *value, struct error *err)
{
	return push(spec, value ? arena_printf(spec->arena, "%s=%s", name, value) : NULL, err);
}

static int require_string(const json_t *value, const char *name, struct error *err)
{
	if (!value)
		return error_set(err, ERR_INVALID, "key '%s' not found", name);
	if (!json_is_string(value))
		return error_set(err, ERR_INVALID, "type of '%s' must be string", name);
	return 0;
}

static int refuse_nul(const struct reading *reading)
{
	return error_set(reading->err, ERR_CONFLICT, "%s must not hold a NUL character",
			 reading->name);
}

/* One of a parameter's many values, as KEY=VALUE if it has a key. */
static int add(struct reading *reading, const char *key, const char *value, size_t size)
{
	struct tool_spec *spec = reading->spec;

	if (memchr(value, '\0', size))
		return refuse_nul(reading);
	if (spec->job.argv.count >= DOCKER_VALUES_MAX || size > DOCKER_VALUE_SIZE_MAX)
		return error_set(reading->err, ERR_CONFLICT,
				 "%s has too many values, or one that is too long", reading->name);
	return push(spec,
		    arena_printf(spec->arena, "%s=%s%s%.*s", reading->name, key ?: "",
				 key ? "=" : "", (int)size, value),
		    reading->err);
}

/* Models give ports and versions as numbers too. */
static int add_scalar(struct reading *reading, const char *key, const json_t *value)
{
	if (json_is_string(value))
		return add(reading, key, json_string_value(value), json_string_length(value));
	if (!json_is_number(value) && !json_is_boolean(value))
		return error_set(reading->err, ERR_CONFLICT, "each value of %s must be a string",
				 reading->name);

	AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));

	return text ? add(reading, key, text, strlen(text)) : error_no_memory(reading->err);
}

static int split_list(struct reading *reading, const char *text)
{
	for (size_t size; *(text += strspn(text, ", ")); text += size)
		if (add(reading, NULL, text, size = strcspn(text, ",")) < 0)
			return -1;
	return 0;
}

/* As a shell would, but nothing is expanded. */
static int split_words(struct reading *reading, const char *text)
{
	char *word = arena_alloc(reading->spec->arena, strlen(text) + 1, 1);

	if (!word)
		return error_no_memory(reading->err);
	while (*(text += strspn(text, " \t\n"))) {
		size_t size = 0;
		char quote = '\0';

		for (; *text && (quote || !strchr(" \t\n", *text)); text++) {
			if (quote ? *text == quote : *text == '"' || *text == '\'')
				quote = (char)(quote ? '\0' : *text);
			else if (*text == '\\' && text[1] &&
				 (!quote || (quote == '"' && strchr("\"\\$", text[1]))))
				word[size++] = *++text;
			else
				word[size++] = *text;
		}
		if (quote)
			return error_set(reading->err, ERR_CONFLICT,
					 "%s has a quote that is not closed", reading->name);
		if (add(reading, NULL, word, size) < 0)
			return -1;
	}
	return 0;
}

static int read_pairs(struct reading *reading, const json_t *given)
{
	AUTO_JSON json_t *parsed =
		json_is_string(given) && json_string_length(given) <= DOCKER_VALUE_SIZE_MAX
			? json_loads(json_string_value(given), 0, NULL)
			: NULL;
	json_t *pairs = parsed ?: unconst(given), *value;
	const char *key;

	if (json_is_string(given) && !json_string_length(given))
		return 0;
	if (!json_is_object(pairs))
		return error_set(reading->err, ERR_CONFLICT,
				 "%s must be a JSON object, such as {\"A\": \"1\"}", reading->name);
	json_object_foreach(pairs, key, value)
		if (add_scalar(reading, key, value) < 0)
			return -1;
	return 0;
}

static int read_many(struct reading *reading, const struct parameter *parameter,
		     const json_t *given)
{
	const json_t *value;
	size_t index;

	if (!given || json_is_null(given))
		return parameter->fallback ? 0 : require_string(NULL, reading->name, reading->err);
	if (parameter->type == PARAMETER_PAIRS)
		return read_pairs(reading, given);
	if (json_is_plain_text(given))
		return (parameter->type == PARAMETER_WORDS ? split_words : split_list)(
			reading, json_string_value(given));
	if (!json_is_array(given))
		return add_scalar(reading, NULL, given);
	json_array_foreach(given, index, value)
		if (add_scalar(reading, NULL, value) < 0)
			return -1;
	return 0;
}

static int append_counted(struct buffer *out, struct slice text)
{
	uint32_t size = htobe32((uint32_t)text.size);

	return buffer_append(out, &size, sizeof(size)) < 0
		       ? -1
		       : buffer_append(out, text.bytes, text.size);
}

static int read_edits(struct tool_spec *spec, const json_t *edits, struct error *err)
{
	const json_t *edit;
	size_t index;

	if (!edits)
		return require_string(NULL, "edits", err);
	if (json_array_size(edits) == 0)
		return error_set(err, ERR_CONFLICT, "\"edits\" must be a non-empty array");
	json_array_foreach(edits, index, edit) {
		const json_t *old = json_object_get(edit, "old_text"),
			     *new = json_object_get(edit, "new_text");

		if (require_string(old, "old_text", err) < 0 ||
		    require_string(new, "new_text", err) < 0)
			return error_append(err, " in edits[%zu]", index);
		if (json_string_length(old) == 0)
			return error_set(err, ERR_CONFLICT, "edits[%zu].old_text must not be empty",
					 index);
		if (append_counted(&spec->edits, json_bytes(old)) < 0 ||
		    append_counted(&spec->edits, json_bytes(new)) < 0)
			return error_no_memory(err);
	}
	spec->input = buffer_slice(&spec->edits);
	spec->job.has_input = true;
	return 0;
}

/* An optional one has its type, or is absent. */
static int read_parameter(struct tool_spec *spec, const struct parameter *parameter,
			  const json_t *value, struct error *err)
{
	struct reading reading = { parameter->name, spec, err };
	double number = MAX(MIN(json_number_value(value), JSON_INTEGER_MAX), -JSON_INTEGER_MAX);
	enum parameter_type type = parameter->type;
	const char *text = parameter->fallback ?: "";
	uint64_t max = type == PARAMETER_COMMAND ? COMMAND_MAX : TEXT_MAX;

	if (type >= PARAMETER_WORDS)
		return read_many(&reading, parameter, value);
	if (type == PARAMETER_EDITS) {
		if (read_edits(spec, value, err) < 0)
			return -1;
		text = arena_printf(spec->arena, "%zu", json_array_size(value));
	} else if (!parameter->fallback && require_string(value, parameter->name, err) < 0) {
		return -1;
	} else if (type == PARAMETER_CONTENT) {
		spec->input = json_bytes(value);
		spec->job.has_input = true;
	} else if (json_is_number(value)) {
		text = arena_printf(spec->arena, "%" PRId64, (int64_t)number);
	} else if (json_is_boolean(value)) {
		text = json_is_true(value) ? "1" : "0";
	} else if (json_is_string(value)) {
		if (!json_is_plain_text(value))
			return refuse_nul(&reading);
		if (json_string_length(value) > max)
			return error_set(err, ERR_CONFLICT,
					 "%s is too long (%zu bytes, max %" PRIu64
					 "); put it in a file",
					 parameter->name, json_string_length(value), max);
		text = json_string_value(value);
	}
	return spec_add(spec, parameter->name, text, err);
}

/* A value that has been read, or NULL. `prefix` is NAME=. */
static const char *value_of(const struct job_request *job, const char *prefix)
{
	const char *value = NULL;

	for (size_t i = 1; !value && i < job->argv.count; i++)
		value = after_prefix(job->argv.items[i], prefix);
	return value;
}

static int64_t number_of(const struct job_request *job, const char *prefix)
{
	return strtoll(value_of(job, prefix) ?: "-1", NULL, 10);
}

static void limit_time(struct tool_spec *spec, const struct offer *offer)
{
	struct job_request *job = &spec->job;
	int64_t ms = number_of(job, "timeout_ms=");

	if (ms <= 0 || json_object_get(spec->arguments.values, "timeout"))
		ms = number_of(job, "timeout=") * (int64_t)SECOND_MS;
	job->timeout_ms = ms <= 0 ? 1 : MIN((uint64_t)ms, offer->max_timeout_ms);
	spec->max_timeout_ms = offer->max_timeout_ms;
}

static void limit_output(struct tool_spec *spec, const struct offer *offer)
{
	struct job_request *job = &spec->job;
	int64_t wanted = number_of(job, "max_output_size=");
	uint64_t most = MIN(TOOL_TEXT_MAX, offer->max_output);

	job->max_output = wanted < 0 ? most : MIN((uint64_t)MAX(wanted, 1), most);
	/* A log ends with its summary. */
	job->keep = KEEP_BOTH;
	spec->keeps_nothing = wanted == 0;
}

/* As a `cd` at the command's start would. */
static int set_directory(struct tool_spec *spec, struct error *err)
{
	struct job_request *job = &spec->job;
	const char *wanted = value_of(job, "workdir=") ?: "";

	if (!*wanted)
		return 0;
	job->cwd = job->cwd && !strchr("/~", *wanted)
			   ? arena_printf(spec->arena, "%s/%s", job->cwd, wanted)
			   : wanted;
	return job->cwd ? 0 : error_no_memory(err);
}

/* Replaces the parameters in argv with the program that they ask for. */
static int set_program(struct tool_spec *spec, struct error *err)
{
	struct job_request *job = &spec->job;
	/* A command that starts with a dash is still a command. The runner prefers bash. */
	const char *shell[] = { "/bin/sh", "-c", "--", value_of(job, "command=") };

	if (set_directory(spec, err) < 0)
		return -1;
	if (job->tool == TOOL_RUN_CODE) {
		job->argv.items[0] = value_of(job, "language=");
		job->argv.count = 1;
	} else {
		memcpy(job->argv.items, shell, sizeof(shell));
		job->argv.count = COUNT(shell);
	}
	return 0;
}

static uint64_t built_in_timeout_ms(uint64_t tool)
{
	if (tool == TOOL_DOCKER_PULL || tool == TOOL_DOCKER_BUILD || tool == TOOL_DOCKER_COMPOSE ||
	    tool == TOOL_DOCKER_RUN)
		return 10 * MINUTE_MS;
	return tool_is_for_docker(tool) ? 2 * MINUTE_MS : BUILT_IN_TIMEOUT_MS;
}

int spec_read(struct tool_spec *spec, const struct offer *offer, const json_t *parameters,
	      struct arena *arena, struct error *err)
{
	struct job_request *job = &spec->job;

	spec->arena = arena;
	if (arguments_read(&spec->arguments, (enum tool)job->tool, parameters, err) < 0)
		return -1;
	if (!(job->argv.items = arena_alloc(arena, ARGV_MAX, sizeof(char *))))
		return error_no_memory(err);
	job->argv.items[job->argv.count++] = tool_names[job->tool];
	if (!tool_is_for_docker(job->tool)) {
		job->argv.items[job->argv.count++] = spec->is_raw ? "raw=1" : "raw=0";
		job->argv.items[job->argv.count++] = spec->takes_images ? "images=1" : "images=0";
	}
	for (const struct parameter *each = catalog[job->tool].parameters; each->name; each++)
		if (read_parameter(spec, each, json_object_get(spec->arguments.values, each->name),
				   err) < 0)
			return -1;

	if (job->tool == TOOL_START_PROCESS) {
		job->streamed = job->is_background = true;
		return set_program(spec, err);
	}
	if (tool_is_for_processes(job->tool)) {
		spec->process.id = value_of(job, "id=");
		spec->process.wait_s = number_of(job, "wait=");
		spec->process.offset = number_of(job, "offset=");
	} else if (tool_is_built_in(job->tool)) {
		job->timeout_ms = MIN(built_in_timeout_ms(job->tool), offer->max_timeout_ms);
	} else if (job->tool == TOOL_RUN_CELL) {
		limit_time(spec, offer);
	} else {
		limit_time(spec, offer);
		limit_output(spec, offer);
		return set_program(spec, err);
	}
	return 0;
}

void spec_done(struct tool_spec *spec)
{
	arguments_done(&spec->arguments);
	buffer_done(&spec->edits);
}
