/* The JSON body of a request for a job or a sandbox. */
#include "supervisor/api/fields.h"
#include "supervisor/http/body.h"
#include "tests/fuzz/fuzz.h"

#define DOCUMENTED_DEPTH_MAX 32

static size_t depth_of(json_t *value)
{
	size_t deepest = 0, index;
	const char *key;
	json_t *member;

	json_array_foreach(value, index, member) {
		size_t depth = depth_of(member);

		deepest = MAX(deepest, depth);
	}
	json_object_foreach(value, key, member) {
		size_t depth = depth_of(member);

		deepest = MAX(deepest, depth);
	}
	return deepest + (json_is_array(value) || json_is_object(value));
}

/* A NUL must be refused, or the job would run with less than the client sent. */
static bool is_whole(const char *text, const json_t *value)
{
	return strlen(text ?: "") == json_string_length(value);
}

static void check_job(const json_t *body, const struct fields *fields)
{
	const struct job_request *job = &fields->job;
	const json_t *argv = json_object_get(body, "argv");

	must(job->argv.count > 0 && job->keep < KEEP_COUNT);
	must(job->timeout_ms <= UNLIMITED && job->max_output <= UNLIMITED);
	must(job->has_input || fields->input.size == 0);
	must(is_whole(job->cwd, json_object_get(body, "cwd")));
	if (fields->uses_shell)
		must(is_whole(job->argv.items[job->argv.count - 1],
			      json_object_get(body, "command")));
	else
		must(job->argv.count == json_array_size(argv));
	for (size_t i = 0; i < json_array_size(argv); i++)
		must(is_whole(job->argv.items[i], json_array_get(argv, i)));
	for (size_t i = 0; i < job->env.count; i++) {
		const char *variable = job->env.items[i];
		size_t name_length = strcspn(variable, "=");
		const json_t *value =
			json_object_getn(json_object_get(body, "env"), variable, name_length);

		must(name_length > 0 && value && is_whole(variable + name_length + 1, value));
	}
}

/* Zero means "as the profile says", so a limit that was asked for must not turn into it. */
static bool is_kept(uint64_t limit, const json_t *value)
{
	return limit <= UNLIMITED && (limit > 0) == (value && !json_is_null(value));
}

static void check_sandbox(const json_t *body, const struct sandbox_request *request)
{
	const json_t *limits = json_object_get(body, "limits");

	must(is_whole(request->profile, json_object_get(body, "profile")));
	must(is_whole(request->image, json_object_get(body, "image")));
	must(is_whole(request->name, json_object_get(body, "name")));
	must(is_kept(request->ttl_ms, json_object_get(body, "ttl_ms")));
	must(is_kept(request->limits.memory, json_object_get(limits, "memory")));
	must(is_kept(request->limits.millicpus, json_object_get(limits, "cpus")));
	must(is_kept(request->limits.pids, json_object_get(limits, "pids")));
	must(is_kept(request->limits.disk, json_object_get(limits, "disk")));
}

void fuzz(struct slice input, struct arena *arena)
{
	struct exchange exchange = { 0 };
	struct fields fields;
	struct error err;

	must(buffer_append(&exchange.body, input.bytes, input.size) == 0);
	body_parse(&exchange);

	AUTO_JSON json_t *body = exchange.parsed;

	if (!body)
		return;
	must(json_is_object(body) && depth_of(body) <= DOCUMENTED_DEPTH_MAX);
	for (unsigned sets = FIELDS_SANDBOX; sets <= (FIELDS_SANDBOX | FIELDS_JOB); sets++) {
		if (fields_read(body, sets, arena, &fields, &err) < 0) {
			must(err.code == ERR_INVALID);
			continue;
		}
		if (sets & FIELDS_JOB)
			check_job(body, &fields);
		check_sandbox(body, &fields.sandbox);
	}
}
