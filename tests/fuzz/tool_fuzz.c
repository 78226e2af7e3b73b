/*
 * TOOL|PARAMETERS|FLAGS|MESSAGE|OUTPUT: a model's call, and what a sandbox says came of it. The
 * flags are one digit each, in the spec in which fuzz() takes them.
 */
#include "supervisor/tools/answer.h"
#include "tests/fuzz/fuzz.h"

static const struct offer offer = { .tools = TOOLS_ALL | TOOLS_FOR_DOCKER,
				    .languages = { (const char *[]){ "sh" }, 1 },
				    .max_timeout_ms = HOUR_MS,
				    .max_output = 4 * KIB };

static void check_spec(const struct tool_spec *spec)
{
	const struct job_request *job = &spec->job;

	/* A zero would mean "as the profile says", which the model did not ask for. */
	must(job->timeout_ms > 0 && job->timeout_ms <= offer.max_timeout_ms);
	must(job->max_output <= offer.max_output);
	must(job->has_input || spec->input.size == 0);
	must(job->argv.count > 0);
	if (!tool_is_built_in(job->tool)) {
		must(job->max_output > 0);
		return;
	}
	must(streq(job->argv.items[0], tool_names[job->tool]));
	for (size_t i = 1; i < job->argv.count; i++)
		must(strchr(job->argv.items[i], '='));
}

/* Whatever the sandbox wrote, the client gets an object that it can read back. */
static void check_answer(const json_t *answer)
{
	AUTO_FREE char *text = json_dumps(answer, JSON_COMPACT);
	AUTO_JSON json_t *again = text ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;

	must(json_is_object(answer) && json_equal(answer, again));
	must(!answer_text(answer) || json_is_string(answer_text(answer)));
	must(json_array_size(json_object_get(answer, "entries")) <= TOOL_MATCHES_MAX);
}

void fuzz(struct slice input, struct arena *arena)
{
	struct tool_spec spec = { .job.tool = catalog_find(&offer, take_text(&input, arena)) };
	AUTO_JSON json_t *parameters = json_loads(take_text(&input, arena), JSON_ALLOW_NUL, NULL);
	struct slice flags = take_part(&input, arena);
	struct job_result result = { .message = take_text(&input, arena) };
	AUTO_BUFFER struct buffer output = { 0 };
	struct error err;

	if (spec.job.tool == TOOL_NONE)
		return;
	result.status = (take_byte(&flags) & 0xfU) % JOB_STATUS_COUNT;
	result.exit_code = take_byte(&flags) & 0xf;
	result.signal = take_byte(&flags) & 0xf;
	result.truncated = take_byte(&flags) & 1;
	spec.is_raw = take_byte(&flags) & 1;
	spec.takes_images = take_byte(&flags) & 1;
	result.head_size[0] = take_byte(&flags);
	result.written[0] = input.size;
	must(buffer_append(&output, input.bytes, input.size) == 0);

	if (spec_read(&spec, &offer, parameters, arena, &err) == 0) {
		AUTO_JSON json_t *answer = answer_of(&spec, &result, &output);

		check_spec(&spec);
		check_answer(answer);
		answer_add_notice(answer, result.message);
		check_answer(answer);
	} else {
		must(err.code == ERR_INVALID || err.code == ERR_CONFLICT);
	}
	spec_done(&spec);
}
