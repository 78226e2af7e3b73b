/* Runs in the supervisor, on a client's JSON. Null means absent. The broker checks limits. */
#include "supervisor/api/fields.h"

#include <signal.h>

#include "common/base/base64.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "supervisor/http/reply.h"

static const struct {
	const char *name;
	unsigned sets;
} known_fields[] = {
	{ "profile", FIELDS_SANDBOX },
	{ "image", FIELDS_SANDBOX },
	{ "name", FIELDS_SANDBOX },
	{ "limits", FIELDS_SANDBOX },
	{ "files", FIELDS_SANDBOX },
	{ "ttl_ms", FIELDS_SANDBOX | FIELDS_LEASE },
	{ "argv", FIELDS_JOB },
	{ "command", FIELDS_JOB },
	{ "stdin", FIELDS_JOB },
	{ "stdin_base64", FIELDS_JOB },
	{ "stdin_open", FIELDS_JOB },
	{ "env", FIELDS_JOB },
	{ "cwd", FIELDS_JOB },
	{ "timeout_ms", FIELDS_JOB },
	{ "keep", FIELDS_JOB },
	{ "max_output_bytes", FIELDS_JOB },
	{ "encoding", FIELDS_JOB },
	{ "background", FIELDS_JOB },
	{ "signal", FIELDS_SIGNAL },
	{ "stream", FIELDS_SANDBOX | FIELDS_JOB },
	{ "terminal", FIELDS_JOB },
	{ "port", FIELDS_PORT | FIELDS_CONNECT },
	{ "rows", FIELDS_SIZE },
	{ "columns", FIELDS_SIZE },
	{ "host_port", FIELDS_PORT | FIELDS_CONNECT },
	{ "protocol", FIELDS_PORT },
};

static const char *limit_fields[] = { "memory", "cpus", "pids", "disk" };

static int unknown_field(const char *key, struct strings names, struct error *err)
{
	if (strings_contain((struct strings){ limit_fields, COUNT(limit_fields) }, key) &&
	    strings_contain(names, "limits"))
		return error_set(err, ERR_INVALID, "%s: it belongs inside \"limits\"", key);
	error_set(err, ERR_INVALID, "%.64s: unknown field; ", key);
	if (text_is_near(key, text_nearest(key, names)))
		return error_append(err, "the nearest valid one is \"%s\"",
				    text_nearest(key, names));
	for (size_t i = 0; i < names.count; i++)
		error_append(err, "%s%s", i ? ", " : "the valid ones are ", names.items[i]);
	return -1;
}

static int check_keys(json_t *object, struct strings names, struct error *err)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value)
		if (!strings_contain(names, key))
			return unknown_field(key, names, err);
	return 0;
}

int fields_check_known(json_t *body, unsigned sets, struct error *err)
{
	const char *names[COUNT(known_fields)];
	size_t count = 0;

	for (size_t i = 0; i < COUNT(known_fields); i++)
		if (known_fields[i].sets & sets)
			names[count++] = known_fields[i].name;
	return check_keys(body, (struct strings){ names, count }, err);
}

static json_t *get(const json_t *object, const char *name)
{
	json_t *value = json_object_get(object, name);

	return json_is_null(value) ? NULL : value;
}

static int expected(const char *name, const char *what, const json_t *value, struct error *err)
{
	const size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15);
	AUTO_FREE char *found = json_weigh(value) > 64 * KIB ? strdup("a very large value")
							     : json_dumps(value, flags);

	return error_set(err, ERR_INVALID, "%.64s: expected %s, found %.80s", name, what,
			 found ?: "?");
}

static int get_text(const json_t *body, const char *name, const char **text, struct error *err)
{
	const json_t *value = get(body, name);

	*text = json_string_value(value);
	return !value || json_is_plain_text(value) ? 0
						   : expected(name, "text with no NUL", value, err);
}

static int get_bool(const json_t *body, const char *name, bool *flag, struct error *err)
{
	const json_t *value = get(body, name);

	*flag = json_is_true(value);
	return !value || json_is_boolean(value) ? 0 : expected(name, "true or false", value, err);
}

static int get_count(const json_t *body, const char *name, uint64_t *count, struct error *err)
{
	const json_t *value = get(body, name);
	double number = json_number_value(value);

	if (!value)
		return 0;
	if (number < 1 || number > (double)JSON_INTEGER_MAX || number != (double)(uint64_t)number)
		return expected(name, "a whole number from 1 to 2^53", value, err);
	*count = number == (double)JSON_INTEGER_MAX ? UNLIMITED : (uint64_t)number;
	return 0;
}

static int get_size(const json_t *body, const char *name, uint64_t *bytes, struct error *err)
{
	const json_t *value = get(body, name);

	if (!json_is_plain_text(value))
		return get_count(body, name, bytes, err);
	if (quantity_parse(UNIT_BYTES, json_string_value(value), bytes, err) < 0)
		return error_prefix(err, "%s", name);
	return *bytes ? 0 : expected(name, "a size above 0", value, err);
}

static int get_choice(const json_t *body, const char *name, struct strings choices,
		      const char *listed, uint64_t *index, struct error *err)
{
	const json_t *value = get(body, name);

	for (*index = 0; value && *index < choices.count; ++*index)
		if (json_is_plain_text(value) &&
		    streq(json_string_value(value), choices.items[*index]))
			return 0;
	return value ? expected(name, listed, value, err) : 0;
}

static int get_limits(json_t *object, struct limits *limits, struct error *err)
{
	const json_t *cpus = get(object, "cpus");

	if (object && !json_is_object(object))
		return expected("limits", "an object", object, err);
	if (check_keys(object, (struct strings){ limit_fields, COUNT(limit_fields) }, err) < 0 ||
	    get_size(object, "memory", &limits->memory, err) < 0 ||
	    get_size(object, "disk", &limits->disk, err) < 0 ||
	    get_count(object, "pids", &limits->pids, err) < 0)
		return error_prefix(err, "limits");
	if (cpus && (json_number_value(cpus) < 0.001 || json_number_value(cpus) > 1e6))
		return expected("limits: cpus", "a number such as 2 or 0.5", cpus, err);
	limits->millicpus = (uint64_t)(json_number_value(cpus) * 1000 + 0.5);
	return 0;
}

int fields_read_sandbox(json_t *body, struct sandbox_fields *fields, struct error *err)
{
	struct sandbox_request *request = &fields->request;
	const char *path;
	json_t *content;

	*fields = (struct sandbox_fields){ .files = get(body, "files") };
	if (fields->files && !json_is_object(fields->files))
		return expected("files", "an object from paths to text", fields->files, err);
	json_object_foreach(fields->files, path, content)
		if (!json_is_string(content))
			return expected("files", "text for each path", content, err);
	if (get_text(body, "profile", &request->profile, err) < 0 ||
	    get_text(body, "image", &request->image, err) < 0 ||
	    get_text(body, "name", &request->name, err) < 0 ||
	    get_count(body, "ttl_ms", &request->ttl_ms, err) < 0 ||
	    get_bool(body, "stream", &fields->stream, err) < 0)
		return -1;
	return get_limits(get(body, "limits"), &request->limits, err);
}

static int get_program(const json_t *body, struct arena *arena, struct job_fields *fields,
		       struct error *err)
{
	const json_t *argv = get(body, "argv");
	struct strings *list = &fields->request.argv;
	const char *command;

	if (get_text(body, "command", &command, err) < 0)
		return -1;
	if (!argv == !command)
		return error_set(err, ERR_INVALID, "give either argv or command");
	if (argv && json_array_size(argv) == 0)
		return expected("argv", "a list of one or more texts", argv, err);

	list->count = command ? 3 : json_array_size(argv);
	if (!(list->items = arena_alloc(arena, list->count, sizeof(*list->items))))
		return error_no_memory(err);
	if (command) {
		memcpy(list->items, (const char *[]){ "/bin/sh", "-c", command },
		       3 * sizeof(char *));
		fields->uses_shell = true;
	}
	for (size_t i = 0; argv && i < list->count; i++) {
		const json_t *item = json_array_get(argv, i);

		if (!json_is_plain_text(item))
			return expected("argv", "texts with no NUL", item, err);
		list->items[i] = json_string_value(item);
	}
	return 0;
}

static int get_env(json_t *env, struct arena *arena, struct strings *list, struct error *err)
{
	const char *name;
	json_t *value;

	if (env && !json_is_object(env))
		return expected("env", "an object from names to text", env, err);
	if (!(list->items = arena_alloc(arena, json_object_size(env), sizeof(*list->items))))
		return error_no_memory(err);
	json_object_foreach(env, name, value) {
		if (!*name || strchr(name, '='))
			return error_set(err, ERR_INVALID,
					 "env: \"%.64s\" is not a variable's name", name);
		if (!json_is_plain_text(value))
			return error_set(err, ERR_INVALID, "env: %.64s must be text with no NUL",
					 name);
		if (!(list->items[list->count++] =
			      arena_printf(arena, "%s=%s", name, json_string_value(value))))
			return error_no_memory(err);
	}
	return 0;
}

static int get_input(const json_t *body, struct arena *arena, struct slice *input,
		     struct error *err)
{
	const json_t *text = get(body, "stdin");
	const char *encoded;

	if (get_text(body, "stdin_base64", &encoded, err) < 0)
		return -1;
	if (text && encoded)
		return error_set(err, ERR_INVALID, "give stdin or stdin_base64, not both");
	if (text && !json_is_string(text))
		return expected("stdin", "text", text, err);
	*input = json_bytes(text);
	if (!encoded)
		return 0;

	AUTO_BUFFER struct buffer bytes = { 0 };

	if (base64_decode(slice_of_text(encoded), &bytes) < 0)
		return error_set(err, ERR_INVALID,
				 "stdin_base64: it is not padded, standard base64");
	input->size = buffer_size(&bytes);
	input->bytes =
		(const uint8_t *)arena_text(arena, (const char *)buffer_bytes(&bytes), input->size);
	return input->bytes ? 0 : error_no_memory(err);
}

static int get_short(const json_t *body, const char *name, uint64_t *number, struct error *err)
{
	if (get_count(body, name, number, err) < 0 || *number > UINT16_MAX)
		return expected(name, "a whole number from 1 to 65535", get(body, name), err);
	return 0;
}

static int require_short(const json_t *body, const char *name, uint64_t *number, struct error *err)
{
	return get(body, name) ? get_short(body, name, number, err)
			       : error_set(err, ERR_INVALID, "%s: it is missing", name);
}

int fields_read_size(json_t *body, struct terminal_size *size, struct error *err)
{
	return require_short(body, "rows", &size->rows, err) < 0
		       ? -1
		       : require_short(body, "columns", &size->columns, err);
}

static int get_terminal(json_t *terminal, struct terminal_size *size, struct error *err)
{
	if (terminal && !json_is_object(terminal))
		return expected("terminal", "an object with rows and columns", terminal, err);
	if (terminal && (fields_check_known(terminal, FIELDS_SIZE, err) < 0 ||
			 fields_read_size(terminal, size, err) < 0))
		return error_prefix(err, "terminal");
	return 0;
}

/* To the broker it is a streamed job, whose reader happens to be the supervisor. */
static int make_background(const json_t *body, struct job_fields *fields, struct error *err)
{
	struct job_request *request = &fields->request;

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

int fields_read_job(json_t *body, struct arena *arena, struct job_fields *fields, struct error *err)
{
	static const char *keeps[KEEP_COUNT] = { "head", "tail", "both" };
	static const char *encodings[] = { "utf8", "base64", "raw" };
	struct job_request *request = &fields->request;
	uint64_t encoding;

	*fields = (struct job_fields){ 0 };
	if (get_program(body, arena, fields, err) < 0 ||
	    get_env(get(body, "env"), arena, &request->env, err) < 0 ||
	    get_input(body, arena, &fields->input, err) < 0 ||
	    get_text(body, "cwd", &request->cwd, err) < 0 ||
	    get_count(body, "timeout_ms", &request->timeout_ms, err) < 0 ||
	    get_count(body, "max_output_bytes", &request->max_output, err) < 0 ||
	    get_choice(body, "keep", (struct strings){ keeps, COUNT(keeps) }, "head, tail or both",
		       &request->keep, err) < 0 ||
	    get_choice(body, "encoding", (struct strings){ encodings, COUNT(encodings) },
		       "utf8, base64 or raw", &encoding, err) < 0 ||
	    get_bool(body, "stream", &request->streamed, err) < 0 ||
	    get_bool(body, "stdin_open", &fields->input_stays_open, err) < 0 ||
	    get_bool(body, "background", &request->is_background, err) < 0 ||
	    get_terminal(get(body, "terminal"), &request->terminal, err) < 0 ||
	    (request->is_background && make_background(body, fields, err) < 0))
		return -1;
	if ((fields->input_stays_open || request->terminal.rows) && !request->streamed)
		return error_set(err, ERR_INVALID,
				 "%s: it needs stream or background, which give the job's id",
				 request->terminal.rows ? "terminal" : "stdin_open");
	fields->input_stays_open |= request->terminal.rows && !get(body, "stdin_open");
	if (encoding == ENCODING_RAW && !request->streamed)
		return error_set(err, ERR_INVALID,
				 "encoding: raw needs stream, since JSON holds only text");
	fields->encoding = (enum encoding)encoding;
	request->has_input =
		fields->input.size || fields->input_stays_open || request->terminal.rows;
	return 0;
}

int fields_read_signal(json_t *body, uint64_t *number, struct error *err)
{
	*number = 0;
	if (get_count(body, "signal", number, err) < 0)
		return -1;
	if (*number == 0 || *number >= NSIG)
		return error_set(err, ERR_INVALID, "signal: expected a number from 1 to %d",
				 NSIG - 1);
	return 0;
}

int fields_read_lease(json_t *body, uint64_t *ttl_ms, struct error *err)
{
	*ttl_ms = 0;
	return get_count(body, "ttl_ms", ttl_ms, err);
}

int fields_read_port(json_t *body, struct msg *request, struct error *err)
{
	static const char *protocols[] = { "tcp", "udp" };
	uint64_t protocol;

	if (require_short(body, "port", &request->port.port, err) < 0 ||
	    get_short(body, "host_port", &request->port.host_port, err) < 0 ||
	    get_choice(body, "protocol", (struct strings){ protocols, COUNT(protocols) },
		       "tcp or udp", &protocol, err) < 0)
		return -1;
	request->port.is_udp = protocol == 1;
	return 0;
}

int fields_read_connect(json_t *body, struct job_fields *fields, struct error *err)
{
	static const char *argv[] = { "(connection)" };

	*fields = (struct job_fields){
		.request = { .argv = { argv, 1 }, .streamed = true, .has_input = true },
		.encoding = ENCODING_RAW,
		.input_stays_open = true
	};
	if (get_short(body, "host_port", &fields->host_port, err) < 0)
		return -1;
	return require_short(body, "port", &fields->request.port, err);
}
