#include "supervisor/tools/answer.h"

#include <inttypes.h>

#include "supervisor/http/reply.h"
#include "supervisor/tools/cell.h"

#define TEXT_KEY "plain_text_response"

json_t *answer_error(const char *message)
{
	return json_pack("{so}", "error", json_lossy_text(message));
}

static json_t *answer_plain(struct slice text)
{
	return json_pack("{so}", TEXT_KEY, json_lossy(text));
}

json_t *answer_datetime(void)
{
	time_t now = time(NULL);
	struct tm parts;
	char text[64];

	size_t length =
		strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S%z", localtime_r(&now, &parts));

	/* %z has no colon in it. */
	return json_pack("{so}", "result",
			 json_sprintf("%.*s:%s", (int)length - 2, text, text + length - 2));
}

/* Both ends of the output, with a marker where the middle was. */
static int append_output(const struct tool_spec *spec, const struct job_result *result,
			 struct slice kept, struct buffer *text)
{
	uint64_t gap_at = result->head_size[0] - MIN(result->head_size[0], spec->streamed);
	size_t head = result->truncated ? MIN(gap_at, kept.size) : kept.size;
	uint64_t left_out =
		result->written[0] - MIN(result->written[0], spec->streamed + kept.size);
	int failed = buffer_append(text, kept.bytes, head);

	if (result->truncated || left_out)
		failed |= buffer_printf(text, "\n[output truncated]");
	if (head < kept.size)
		failed |= buffer_printf(text, " [%" PRIu64 " bytes are left out here]\n", left_out);
	return failed | buffer_append(text, kept.bytes + head, kept.size - head);
}

static int append_timeout(const struct tool_spec *spec, struct buffer *text)
{
	int failed = buffer_printf(text, "\n[killed after %.10g s; ",
				   (double)spec->job.timeout_ms / SECOND_MS);

	if (spec->job.timeout_ms == spec->max_timeout_ms)
		return failed | buffer_printf(text, "the parameter \"timeout\" can be no more, by "
						    "this profile's max_timeout]");
	failed |= buffer_printf(text, "for longer, set the parameter \"timeout\"");
	if (spec->max_timeout_ms < UNLIMITED)
		failed |= buffer_printf(text, ", up to %.10g",
					(double)spec->max_timeout_ms / SECOND_MS);
	return failed | buffer_printf(text, "]");
}

/* llama-server's web UI looks for the exit code and the timeout's marker at the very end. */
static json_t *answer_command(const struct tool_spec *spec, const struct job_result *result,
			      struct slice output)
{
	AUTO_BUFFER struct buffer text = { 0 };
	bool timed_out = result->status == JOB_TIMED_OUT;
	/* The first part of a timeout's message is said here in the tool's own terms. */
	const char *note = !timed_out ? result->message
				      : after_prefix(strstr(result->message, "; ") ?: "; ", "; ");

	if (result->status == JOB_START_FAILED)
		return answer_plain(slice_of_text(
			FORMAT("failed to spawn process: %s\n[exit code: -1]", note)));

	int failed = append_output(spec, result, output, &text);

	if (timed_out)
		failed |= append_timeout(spec, &text);
	if (*note)
		failed |= buffer_printf(&text, "\n[%s]", note);
	failed |= buffer_printf(&text, "\n[exit code: %d]%s",
				result->signal || timed_out ? 1 : (int)result->exit_code,
				timed_out ? " [exit due to timed out]" : "");
	return failed ? NULL : answer_plain(buffer_slice(&text));
}

static json_t *answer_listing(struct slice fields)
{
	AUTO_JSON json_t *entries = json_array();
	const char *base = slice_take_field(&fields), *field;

	while (*(field = slice_take_field(&fields)) && json_array_size(entries) < TOOL_MATCHES_MAX)
		if (json_array_append_new(entries,
					  json_pack("{so ss}", "path", json_lossy_text(field + 1),
						    "type", *field == 'd' ? "dir" : "file")) < 0)
			return NULL;
	return json_pack("{so sO so}", TEXT_KEY, json_lossy(fields), "entries", entries, "base",
			 json_lossy_text(base));
}

static json_t *answer_text_or_image(struct slice content)
{
	const char *type = slice_take_field(&content);

	return *type ? json_pack("{s[{so so}]}", "images", "image", json_base64(content), "type",
				 json_lossy_text(type))
		     : answer_plain(content);
}

static json_t *answer_info(struct slice fields)
{
	const char *os = slice_take_field(&fields);

	return json_pack("{so so}", "os", json_lossy_text(os), "cwd",
			 json_lossy_text(slice_take_field(&fields)));
}

/* A filter that a model believes in would make it misread the results. */
static json_t *name_ignored(const struct tool_spec *spec, json_t *answer)
{
	struct slice names = buffer_slice(&spec->arguments.ignored);

	if (answer && names.size)
		json_object_set_new(answer, TEXT_KEY,
				    json_sprintf("%s[unknown parameters were ignored: %.*s]\n",
						 json_text_or(answer, TEXT_KEY, ""),
						 (int)names.size, (const char *)names.bytes));
	return answer;
}

json_t *answer_of(const struct tool_spec *spec, const struct job_result *result,
		  const struct buffer *output)
{
	const json_t *parameters = spec->arguments.values;
	uint64_t tool = spec->job.tool;
	json_t *path = json_object_get(parameters, "path");
	struct slice bytes = buffer_slice(output);

	if (result->status == JOB_SANDBOX_LOST)
		return answer_error(
			FORMAT("the sandbox was lost during this call: %s", result->message));
	if (tool == TOOL_RUN_CELL)
		return cell_answer(spec, result, bytes);
	if (!tool_is_built_in(tool) &&
	    !(tool == TOOL_RUN_CODE && result->status == JOB_START_FAILED))
		return answer_command(spec, result, bytes);
	if (result->status != JOB_EXITED || result->exit_code != 0)
		return answer_error(*result->message ? result->message : "the tool failed");
	if (result->truncated)
		return answer_error("the answer is over this profile's max_stream");
	if (tool == TOOL_READ_FILE && spec->is_raw)
		return json_pack("{so sI}", "base64", json_base64(bytes), "size_bytes",
				 (json_int_t)bytes.size);
	if (tool == TOOL_READ_FILE && spec->takes_images)
		return answer_text_or_image(bytes);
	if (tool == TOOL_WRITE_FILE)
		return json_pack("{ss sO sI}", "result", "file written successfully", "path", path,
				 "bytes", (json_int_t)spec->input.size);
	if (tool == TOOL_EDIT_FILE)
		return json_pack("{ss sO sI}", "result", "file edited successfully", "path", path,
				 "edits_applied",
				 (json_int_t)json_array_size(json_object_get(parameters, "edits")));
	if (tool == TOOL_FILE_GLOB_SEARCH)
		return name_ignored(spec, answer_listing(bytes));
	if (tool == TOOL_GREP_SEARCH)
		return name_ignored(spec, answer_plain(bytes));
	return tool == TOOL_GET_INFO ? answer_info(bytes) : answer_plain(bytes);
}

json_t *answer_text(const json_t *answer)
{
	return json_object_get(answer, "error") ?: json_object_get(answer, TEXT_KEY);
}

void answer_add_notice(json_t *answer, const char *notice)
{
	AUTO_BUFFER struct buffer joined = { 0 };
	json_t *text = answer_text(answer);

	if (buffer_printf(&joined, "[%s]", notice) < 0)
		return;
	json_object_set_new(answer, "notice", json_lossy(buffer_slice(&joined)));
	if (text && buffer_printf(&joined, "\n") == 0 &&
	    buffer_append(&joined, json_string_value(text), json_string_length(text)) == 0)
		json_object_set_new(answer, json_object_get(answer, "error") ? "error" : TEXT_KEY,
				    json_lossy(buffer_slice(&joined)));
}
