#include "supervisor/tools/order.h"
#include "supervisor/tools/values.h"

#include <endian.h>
#include <inttypes.h>

#define PARAMETERS_MAX 10
#define DOCKER_VALUES_MAX 512
#define DOCKER_ARGUMENTS_MAX (DOCKER_VALUES_MAX + 64)
/* A search stops by itself after three quarters of this. */
#define BUILT_IN_TIMEOUT_MS (20 * SECOND_MS)
/* What Linux allows one argument. */
#define TEXT_MAX (128 * KIB - 1)

static struct slice bytes_of(const json_t *string)
{
	return (struct slice){ (const uint8_t *)json_string_value(string),
			       json_string_length(string) };
}

static int require(const json_t *value, const char *name, json_type type, struct error *err)
{
	if (!value)
		return error_set(err, ERR_INVALID, "key '%s' not found", name);
	if (json_typeof(value) != type)
		return error_set(err, ERR_INVALID, "type of '%s' must be string", name);
	return 0;
}

static int append_counted(struct buffer *out, struct slice text)
{
	uint32_t size = htobe32((uint32_t)text.size);

	return buffer_append(out, &size, sizeof(size)) < 0
		       ? -1
		       : buffer_append(out, text.bytes, text.size);
}

static int read_edits(struct order *order, const json_t *edits, struct error *err)
{
	const json_t *edit;
	size_t index;

	if (!edits)
		return require(edits, "edits", JSON_ARRAY, err);
	if (json_array_size(edits) == 0)
		return error_set(err, ERR_CONFLICT, "\"edits\" must be a non-empty array");
	json_array_foreach(edits, index, edit) {
		const json_t *old = json_object_get(edit, "old_text"),
			     *new = json_object_get(edit, "new_text");

		if (require(old, "old_text", JSON_STRING, err) < 0 ||
		    require(new, "new_text", JSON_STRING, err) < 0)
			return error_append(err, " in edits[%zu]", index);
		if (json_string_length(old) == 0)
			return error_set(err, ERR_CONFLICT, "edits[%zu].old_text must not be empty",
					 index);
		if (append_counted(&order->edits, bytes_of(old)) < 0 ||
		    append_counted(&order->edits, bytes_of(new)) < 0)
			return error_no_memory(err);
	}
	order->input = buffer_slice(&order->edits);
	return 0;
}

static int check_text(const char *name, struct slice text, struct error *err)
{
	if (memchr(text.bytes, '\0', text.size))
		return error_set(err, ERR_CONFLICT, "%s must not hold a NUL character", name);
	if (text.size > TEXT_MAX)
		return error_set(err, ERR_CONFLICT,
				 "%s is too long (%zu bytes, max %" PRIu64 "); put it in a file",
				 name, text.size, TEXT_MAX);
	return 0;
}

/* As in llama-server, an optional parameter of the wrong type takes its default. */
static int read_parameter(struct order *order, const struct parameter *parameter,
			  const json_t *value, struct arena *arena, const char **text,
			  struct error *err)
{
	double number = MAX(MIN(json_number_value(value), JSON_INTEGER_MAX), -JSON_INTEGER_MAX);

	*text = parameter->fallback ?: "";
	if (parameter->type != PARAMETER_EDITS && !parameter->fallback &&
	    require(value, parameter->name, JSON_STRING, err) < 0)
		return -1;
	switch (parameter->type) {
	case PARAMETER_STRING:
		if (!json_is_string(value))
			return 0;
		*text = json_string_value(value);
		return check_text(parameter->name, bytes_of(value), err);
	case PARAMETER_CONTENT:
		order->input = bytes_of(value);
		order->job.has_input = true;
		return 0;
	case PARAMETER_INTEGER:
		if (json_is_number(value))
			*text = arena_printf(arena, "%" PRId64, (int64_t)number);
		break;
	case PARAMETER_BOOLEAN:
		if (json_is_boolean(value))
			*text = json_is_true(value) ? "1" : "0";
		break;
	case PARAMETER_WORDS:
	case PARAMETER_LIST:
	case PARAMETER_PAIRS:
		break;
	case PARAMETER_EDITS:
		if (read_edits(order, value, err) < 0)
			return -1;
		order->job.has_input = true;
		*text = arena_printf(arena, "%zu", json_array_size(value));
		break;
	}
	return *text ? 0 : error_no_memory(err);
}

static const char *text_of(enum tool tool, const char *const *texts, const char *name)
{
	for (const struct parameter *each = catalog[tool].parameters; each->name; each++, texts++)
		if (streq(each->name, name))
			return *texts;
	return NULL;
}

static void order_shell(struct job_request *job, const char *command)
{
	job->argv.items[job->argv.count++] = "/bin/sh";
	job->argv.items[job->argv.count++] = "-c";
	/* A command that starts with a dash is still a command. */
	job->argv.items[job->argv.count++] = "--";
	job->argv.items[job->argv.count++] = command;
}

static void order_process(struct order *order, const char *const *texts)
{
	enum tool tool = (enum tool)order->job.tool;

	order->process.id = text_of(tool, texts, "id");
	order->process.wait_s = strtoll(text_of(tool, texts, "wait") ?: "0", NULL, 10);
	order->process.offset = strtoll(text_of(tool, texts, "offset") ?: "-1", NULL, 10);
	if (tool == TOOL_START_PROCESS) {
		order->job.streamed = order->job.is_background = true;
		order_shell(&order->job, text_of(tool, texts, "command"));
	}
}

static void order_program(struct order *order, const struct offer *offer, const char *const *texts)
{
	struct job_request *job = &order->job;
	enum tool tool = (enum tool)job->tool;
	int64_t seconds = strtoll(text_of(tool, texts, "timeout"), NULL, 10);
	int64_t wanted = strtoll(text_of(tool, texts, "max_output_size") ?: "-1", NULL, 10);
	uint64_t most = MIN(TOOL_TEXT_MAX, offer->max_output);

	job->timeout_ms =
		seconds <= 0 ? 1 : MIN((uint64_t)seconds * SECOND_MS, offer->max_timeout_ms);
	job->max_output = wanted < 0 ? most : MIN((uint64_t)MAX(wanted, 1), most);
	/* A log ends with its summary. */
	job->keep = KEEP_BOTH;
	order->max_timeout_ms = offer->max_timeout_ms;
	order->keeps_nothing = wanted == 0;
	if (tool == TOOL_RUN_CODE)
		job->argv.items[job->argv.count++] = text_of(tool, texts, "language");
	else
		order_shell(job, text_of(tool, texts, "command"));
}

static int order_built_in(struct order *order, const struct offer *offer, const char *const *texts,
			  struct arena *arena, struct error *err)
{
	struct strings *argv = &order->job.argv;

	order->job.timeout_ms = MIN(BUILT_IN_TIMEOUT_MS, offer->max_timeout_ms);
	argv->items[argv->count++] = tool_names[order->job.tool];
	argv->items[argv->count++] = order->is_raw ? "raw=1" : "raw=0";
	argv->items[argv->count++] = order->takes_images ? "images=1" : "images=0";
	for (const struct parameter *each = catalog[order->job.tool].parameters; each->name; each++)
		if (!(argv->items[argv->count++] =
			      arena_printf(arena, "%s=%s", each->name, *texts++)))
			return error_no_memory(err);
	return 0;
}

int order_add_fact(struct order *order, const char *name, const char *value, struct arena *arena,
		   struct error *err)
{
	struct strings *argv = &order->job.argv;

	if (argv->count == DOCKER_ARGUMENTS_MAX || !value ||
	    !(argv->items[argv->count] = arena_printf(arena, "%s=%s", name, value)))
		return error_no_memory(err);
	argv->count++;
	return 0;
}

static int order_for_docker(struct order *order, const struct offer *offer,
			    const json_t *parameters, struct arena *arena, struct error *err)
{
	struct job_request *job = &order->job;
	bool is_slow = job->tool == TOOL_DOCKER_PULL || job->tool == TOOL_DOCKER_BUILD ||
		       job->tool == TOOL_DOCKER_COMPOSE || job->tool == TOOL_DOCKER_RUN;

	job->timeout_ms = MIN((is_slow ? 10 : 2) * MINUTE_MS, offer->max_timeout_ms);
	if (!(job->argv.items = arena_alloc(arena, DOCKER_ARGUMENTS_MAX, sizeof(char *))))
		return error_no_memory(err);
	job->argv.items[job->argv.count++] = tool_names[job->tool];
	for (const struct parameter *each = catalog[job->tool].parameters; each->name; each++) {
		const json_t *value = json_object_get(parameters, each->name);
		const char *text;

		if (each->type >= PARAMETER_WORDS
			    ? values_read(each, value, &job->argv, DOCKER_VALUES_MAX, arena, err) <
				      0
			    : read_parameter(order, each, value, arena, &text, err) < 0 ||
				      order_add_fact(order, each->name, text, arena, err) < 0)
			return -1;
	}
	return 0;
}

int order_read(struct order *order, const struct offer *offer, const json_t *parameters,
	       struct arena *arena, struct error *err)
{
	const char *texts[PARAMETERS_MAX] = { 0 }, **text = texts;

	if (tool_is_for_docker(order->job.tool))
		return order_for_docker(order, offer, parameters, arena, err);
	if (!(order->job.argv.items = arena_alloc(arena, 3 + PARAMETERS_MAX, sizeof(char *))))
		return error_no_memory(err);
	for (const struct parameter *each = catalog[order->job.tool].parameters; each->name; each++)
		if (read_parameter(order, each, json_object_get(parameters, each->name), arena,
				   text++, err) < 0)
			return -1;
	if (tool_is_for_processes(order->job.tool))
		order_process(order, texts);
	else if (tool_is_built_in(order->job.tool))
		return order_built_in(order, offer, texts, arena, err);
	else
		order_program(order, offer, texts);
	return 0;
}
