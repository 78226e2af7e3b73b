/* Runs in the supervisor, on a client's JSON. Null means absent. The core checks limits. */
#include "supervisor/api/fields.h"

#include <signal.h>
#include <stddef.h>

#include "common/base/base64.h"
#include "common/base/units.h"
#include "supervisor/http/reply.h"

/* A field that was given. */
struct given {
	const char *name;
	json_t *value;
	struct arena *arena;
	struct error *err;
};

static int read_object(const struct given *it, unsigned sets, struct fields *fields);

static json_t *get(const json_t *object, const char *name)
{
	json_t *value = json_object_get(object, name);

	return json_is_null(value) ? NULL : value;
}

static int expected(const struct given *it, const char *what)
{
	const size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15);
	AUTO_FREE char *found = json_weigh(it->value) > 64 * KIB ? strdup("a very large value")
								 : json_dumps(it->value, flags);

	return error_set(it->err, ERR_INVALID, "%s: expected %s, found %.80s", it->name, what,
			 found ?: "?");
}

static int read_text(const struct given *it, void *target)
{
	*(const char **)target = json_string_value(it->value);
	return json_is_plain_text(it->value) ? 0 : expected(it, "text with no NUL");
}

/* An empty one is more likely a variable that was not set than a wish for none. */
static int read_name(const struct given *it, void *target)
{
	return json_string_length(it->value) ? read_text(it, target)
					     : expected(it, "an id or a name");
}

static int read_word(const struct given *it, void *target)
{
	return read_text(it, target) == 0 && text_is_name(*(const char **)target)
		       ? 0
		       : expected(it, NAME_RULE);
}

static int read_bytes(const struct given *it, void *target)
{
	*(struct slice *)target = json_bytes(it->value);
	return json_is_string(it->value) ? 0 : expected(it, "text");
}

static int read_bool(const struct given *it, void *target)
{
	*(bool *)target = json_is_true(it->value);
	return json_is_boolean(it->value) ? 0 : expected(it, "true or false");
}

static int read_count(const struct given *it, void *target)
{
	double number = json_number_value(it->value);

	if (number < 1 || number > (double)JSON_INTEGER_MAX || number != (double)(uint64_t)number)
		return expected(it, "a whole number from 1 to 2^53");
	*(uint64_t *)target = number == (double)JSON_INTEGER_MAX ? UNLIMITED : (uint64_t)number;
	return 0;
}

static int read_short(const struct given *it, void *target)
{
	if (read_count(it, target) < 0 || *(uint64_t *)target > UINT16_MAX)
		return expected(it, "a whole number from 1 to 65535");
	return 0;
}

static int read_size(const struct given *it, void *target)
{
	if (!json_is_plain_text(it->value))
		return read_count(it, target);
	if (quantity_parse(UNIT_BYTES, json_string_value(it->value), target, it->err) < 0)
		return error_prefix(it->err, "%s", it->name);
	return *(uint64_t *)target ? 0 : expected(it, "a size above 0");
}

static int read_cpus(const struct given *it, void *target)
{
	double cpus = json_number_value(it->value);

	if (cpus < 0.001 || cpus > 1e6)
		return expected(it, "a number such as 2 or 0.5");
	*(uint64_t *)target = (uint64_t)(cpus * 1000 + 0.5);
	return 0;
}

/* `choices` ends with NULL. */
static int choose(const struct given *it, const char *const *choices, const char *listed,
		  uint64_t *index)
{
	for (*index = 0; json_is_plain_text(it->value) && choices[*index]; ++*index)
		if (streq(json_string_value(it->value), choices[*index]))
			return 0;
	return expected(it, listed);
}

static int read_keep(const struct given *it, void *target)
{
	return choose(it, (const char *[]){ "head", "tail", "both", NULL }, "head, tail or both",
		      target);
}

static int read_encoding(const struct given *it, void *target)
{
	return choose(it, (const char *[]){ "utf8", "base64", "raw", NULL }, "utf8, base64 or raw",
		      target);
}

static int read_protocol(const struct given *it, void *target)
{
	return choose(it, (const char *[]){ "tcp", "udp", NULL }, "tcp or udp", target);
}

static int read_limits(const struct given *it, void *fields)
{
	if (!json_is_object(it->value))
		return expected(it, "an object");
	return read_object(it, FIELDS_LIMITS, fields) < 0 ? error_prefix(it->err, "limits") : 0;
}

static int read_terminal(const struct given *it, void *fields)
{
	if (!json_is_object(it->value))
		return expected(it, "an object with rows and columns");
	return read_object(it, FIELDS_SIZE, fields) < 0 ? error_prefix(it->err, "terminal") : 0;
}

static int read_files(const struct given *it, void *target)
{
	struct given content = *it;
	const char *path;

	if (!json_is_object(it->value))
		return expected(it, "an object from paths to text");
	json_object_foreach(it->value, path, content.value)
		if (!json_is_string(content.value))
			return expected(&content, "text for each path");
	*(json_t **)target = it->value;
	return 0;
}

static int read_texts(const struct given *it, void *target)
{
	struct strings *texts = target;
	struct given item = *it;

	if (!json_is_array(it->value))
		return expected(it, "a list of texts");
	if (!(texts->items = arena_alloc(it->arena, json_array_size(it->value), sizeof(char *))))
		return error_no_memory(it->err);
	json_array_foreach(it->value, texts->count, item.value) {
		if (!json_is_plain_text(item.value))
			return expected(&item, "texts with no NUL");
		texts->items[texts->count] = json_string_value(item.value);
	}
	return 0;
}

static int read_argv(const struct given *it, void *target)
{
	return json_array_size(it->value) ? read_texts(it, target)
					  : expected(it, "a list of one or more texts");
}

static int read_egress(const struct given *it, void *target)
{
	struct attributes *attributes = target;

	attributes->has_egress = true;
	return read_texts(it, &attributes->egress);
}

static int read_command(const struct given *it, void *target)
{
	const char **words = arena_alloc(it->arena, 3, sizeof(*words));

	if (!words)
		return error_no_memory(it->err);
	words[0] = "/bin/sh";
	words[1] = "-c";
	*(struct strings *)target = (struct strings){ words, 3 };
	return read_text(it, &words[2]);
}

/* No message quotes a value, which may be a secret. */
static int read_pairs(const struct given *it, void *target)
{
	struct strings *pairs = target;
	const char *name;
	json_t *value;

	if (!json_is_object(it->value))
		return error_set(it->err, ERR_INVALID, "%s: expected an object from names to text",
				 it->name);
	if (!(pairs->items = arena_alloc(it->arena, json_object_size(it->value), sizeof(char *))))
		return error_no_memory(it->err);
	json_object_foreach(it->value, name, value) {
		if (!*name || strchr(name, '='))
			return error_set(
				it->err, ERR_INVALID,
				"%s: \"%.*s\" is not a %s's name, which has no = and is not empty",
				it->name, (int)MIN(strcspn(name, "=") + 2, 64), name,
				streq(it->name, "env") ? "variable" : "label");
		if (!json_is_plain_text(value))
			return error_set(it->err, ERR_INVALID, "%s: %.64s must be text with no NUL",
					 it->name, name);
		if (!(pairs->items[pairs->count++] =
			      arena_printf(it->arena, "%s=%s", name, json_string_value(value))))
			return error_no_memory(it->err);
	}
	return 0;
}

static int read_base64(const struct given *it, void *target)
{
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct slice *input = target;

	if (!json_is_plain_text(it->value))
		return expected(it, "text with no NUL");
	if (base64_decode(json_bytes(it->value), &bytes) < 0)
		return error_set(it->err, ERR_INVALID, "%s: it is not padded, standard base64",
				 it->name);
	input->size = buffer_size(&bytes);
	input->bytes = (const uint8_t *)arena_text(it->arena, (const char *)buffer_bytes(&bytes),
						   input->size);
	return input->bytes ? 0 : error_no_memory(it->err);
}

#define AT(member) offsetof(struct fields, member)

static const struct field_rule {
	const char *name;
	uint64_t sets;
	int (*read)(const struct given *it, void *target);
	size_t offset;
	bool is_required;
} rules[] = {
	{ "profile", FIELDS_SANDBOX, read_text, AT(sandbox.profile) },
	{ "image", FIELDS_SANDBOX, read_text, AT(sandbox.image) },
	{ "template", FIELDS_SANDBOX, read_name, AT(sandbox.template) },
	{ "remove_at_expiry", FIELDS_SANDBOX, read_bool, AT(sandbox.is_removed_at_expiry) },
	{ "name", FIELDS_SANDBOX | FIELDS_SNAPSHOT | FIELDS_FORK, read_text, AT(sandbox.name) },
	{ "snapshot", FIELDS_SANDBOX, read_name, AT(sandbox.snapshot) },
	{ "count", FIELDS_FORK, read_count, AT(sandbox.count) },
	{ "limits", FIELDS_SANDBOX, read_limits },
	{ "files", FIELDS_SANDBOX, read_files, AT(files) },
	{ "labels", FIELDS_SANDBOX | FIELDS_FORK, read_pairs, AT(sandbox.attributes.labels) },
	{ "egress", FIELDS_SANDBOX, read_egress, AT(sandbox.attributes) },
	{ "ttl_ms", FIELDS_SANDBOX | FIELDS_FORK | FIELDS_LEASE | FIELDS_PREVIEW, read_count,
	  AT(sandbox.ttl_ms) },
	{ "argv", FIELDS_JOB, read_argv, AT(job.argv) },
	{ "command", FIELDS_JOB, read_command, AT(job.argv) },
	{ "stdin", FIELDS_JOB, read_bytes, AT(input) },
	{ "stdin_base64", FIELDS_JOB, read_base64, AT(input) },
	{ "stdin_open", FIELDS_JOB, read_bool, AT(input_stays_open) },
	{ "merge_stderr", FIELDS_JOB, read_bool, AT(job.merges_stderr) },
	{ "env", FIELDS_SANDBOX | FIELDS_JOB | FIELDS_CELL, read_pairs, AT(job.env) },
	{ "cwd", FIELDS_JOB | FIELDS_CELL, read_text, AT(job.cwd) },
	{ "user", FIELDS_JOB | FIELDS_CELL, read_text, AT(job.user) },
	{ "owner", FIELDS_PATH | FIELDS_MOVE, read_text, AT(file.owner) },
	{ "source", FIELDS_CELL, read_bytes, AT(input), true },
	{ "language", FIELDS_CELL, read_word, AT(language) },
	{ "context", FIELDS_CELL, read_word, AT(context) },
	{ "timeout_ms", FIELDS_JOB | FIELDS_CELL, read_count, AT(job.timeout_ms) },
	{ "keep", FIELDS_JOB, read_keep, AT(job.keep) },
	{ "max_output_bytes", FIELDS_JOB | FIELDS_CELL, read_count, AT(job.max_output) },
	{ "encoding", FIELDS_JOB, read_encoding, AT(encoding) },
	{ "background", FIELDS_JOB, read_bool, AT(job.is_background) },
	{ "signal", FIELDS_SIGNAL, read_count, AT(signal) },
	{ "stream", FIELDS_SANDBOX | FIELDS_JOB | FIELDS_CELL, read_bool, AT(job.streamed) },
	{ "terminal", FIELDS_JOB, read_terminal },
	{ "port", FIELDS_PORT | FIELDS_CONNECT | FIELDS_PREVIEW, read_short, AT(job.port), true },
	{ "rows", FIELDS_SIZE, read_short, AT(job.terminal.rows), true },
	{ "columns", FIELDS_SIZE, read_short, AT(job.terminal.columns), true },
	{ "host_port", FIELDS_PORT | FIELDS_CONNECT, read_short, AT(host_port) },
	{ "protocol", FIELDS_PORT, read_protocol, AT(protocol) },
	{ "path", FIELDS_PATH, read_text, AT(file.path), true },
	{ "from", FIELDS_MOVE, read_text, AT(file.path), true },
	{ "to", FIELDS_MOVE, read_text, AT(file.to), true },
	{ "memory", FIELDS_LIMITS, read_size, AT(sandbox.limits.memory) },
	{ "cpus", FIELDS_LIMITS, read_cpus, AT(sandbox.limits.millicpus) },
	{ "pids", FIELDS_LIMITS, read_count, AT(sandbox.limits.pids) },
	{ "disk", FIELDS_LIMITS, read_size, AT(sandbox.limits.disk) },
};

static struct strings names_in(unsigned sets, const char *room[static COUNT(rules)])
{
	struct strings names = { room, 0 };

	for (size_t i = 0; i < COUNT(rules); i++)
		if (rules[i].sets & sets)
			names.items[names.count++] = rules[i].name;
	return names;
}

static int unknown_field(const char *key, struct strings names, struct error *err)
{
	const char *room[COUNT(rules)], *nearest = text_nearest(key, names);

	if (strings_contain(names, "limits") && strings_contain(names_in(FIELDS_LIMITS, room), key))
		return error_set(err, ERR_INVALID, "%s: it belongs inside \"limits\"", key);
	error_set(err, ERR_INVALID, "%.64s: unknown field; ", key);
	if (text_is_near(key, nearest))
		return error_append(err, "the nearest valid one is \"%s\"", nearest);
	for (size_t i = 0; i < names.count; i++)
		error_append(err, "%s%s", i ? ", " : "the valid ones are ", names.items[i]);
	return -1;
}

static int read_object(const struct given *it, unsigned sets, struct fields *fields)
{
	const char *room[COUNT(rules)], *key;
	struct strings names = names_in(sets, room);
	json_t *value;

	json_object_foreach(it->value, key, value)
		if (!strings_contain(names, key))
			return unknown_field(key, names, it->err);
	for (const struct field_rule *rule = rules; rule < rules + COUNT(rules); rule++) {
		struct given field = { rule->name, get(it->value, rule->name), it->arena, it->err };

		if (!field.value && rule->is_required && (rule->sets & sets))
			return error_set(it->err, ERR_INVALID, "%s: it is missing", rule->name);
		if (field.value && rule->read(&field, (char *)fields + rule->offset) < 0)
			return -1;
	}
	return 0;
}

/* To the core it is a streamed job, whose reader happens to be the supervisor. */
static int make_background(const json_t *body, struct fields *fields, struct error *err)
{
	struct job_request *request = &fields->job;

	if (request->streamed || get(body, "encoding"))
		return error_set(err, ERR_INVALID,
				 "background: it takes neither stream nor encoding; ask its output "
				 "route for those");
	if (get(body, "keep") && request->keep != KEEP_TAIL)
		return error_set(err, ERR_INVALID, "keep: a background job keeps its tail");
	fields->max_kept = request->max_output;
	request->max_output = 0;
	request->keep = KEEP_HEAD;
	request->streamed = true;
	return 0;
}

/* What a job's fields mean together. */
static int settle_job(const json_t *body, struct fields *fields, struct error *err)
{
	struct job_request *job = &fields->job;

	fields->uses_shell = get(body, "command");
	if (!get(body, "argv") == !fields->uses_shell)
		return error_set(err, ERR_INVALID, "give either argv or command");
	if (get(body, "stdin") && get(body, "stdin_base64"))
		return error_set(err, ERR_INVALID, "give stdin or stdin_base64, not both");
	if (job->is_background && make_background(body, fields, err) < 0)
		return -1;
	if ((fields->input_stays_open || job->terminal.rows) && !job->streamed)
		return error_set(err, ERR_INVALID,
				 "%s: it needs stream or background, which give the job's id",
				 job->terminal.rows ? "terminal" : "stdin_open");
	if (fields->encoding == ENCODING_RAW && !job->streamed)
		return error_set(err, ERR_INVALID,
				 "encoding: raw needs stream, since JSON holds only text");
	fields->input_stays_open |= job->terminal.rows && !get(body, "stdin_open");
	job->has_input = fields->input.size || fields->input_stays_open || job->terminal.rows;
	return 0;
}

static int settle_cell(struct fields *fields, struct arena *arena, struct error *err)
{
	const char *words[] = { tool_names[TOOL_RUN_CELL],
				arena_printf(arena, "language=%s", fields->language ?: ""),
				arena_printf(arena, "context=%s", fields->context ?: ""),
				NULL /* for an action */ };
	struct job_request *job = &fields->job;

	job->argv =
		(struct strings){ arena_alloc(arena, COUNT(words), sizeof(*words)), COUNT(words) };
	if (arena->has_failed)
		return error_no_memory(err);
	memcpy(job->argv.items, words, sizeof(words));
	job->argv.count--;
	job->tool = TOOL_RUN_CELL;
	job->has_input = true;
	return 0;
}

int fields_read(json_t *body, unsigned sets, struct arena *arena, struct fields *fields,
		struct error *err)
{
	*fields = (struct fields){ 0 };
	if (read_object(&(struct given){ "body", body, arena, err }, sets, fields) < 0)
		return -1;
	if ((sets & FIELDS_SIGNAL) && (fields->signal == 0 || fields->signal >= NSIG))
		return error_set(err, ERR_INVALID, "signal: expected a number from 1 to %d",
				 NSIG - 1);
	if (fields->sandbox.template &&
	    (fields->sandbox.profile || fields->sandbox.image || fields->sandbox.snapshot))
		return error_set(err, ERR_INVALID,
				 "template: it stands for a profile, a snapshot or an image, so "
				 "give none of those");
	fields->sandbox.image = fields->sandbox.image ?: fields->sandbox.template;
	if (sets & FIELDS_CELL)
		return settle_cell(fields, arena, err);
	if (sets & FIELDS_JOB)
		return settle_job(body, fields, err);
	fields->sandbox.attributes.env = fields->job.env;
	return 0;
}
