#include "supervisor/tools/run.h"

#include <strings.h>

#include "supervisor/tools/answer.h"
#include "supervisor/tools/deploy.h"
#include "supervisor/tools/process.h"

/* The offer's name for what a model calls this; or else the model's. */
static const char *find_language(struct strings offered, const char *asked)
{
	static const char *const synonyms[][2] = {
		{ "py", "python" },       { "python3", "python" },    { "js", "javascript" },
		{ "node", "javascript" }, { "nodejs", "javascript" }, { "shell", "bash" },
		{ "shell", "sh" },
	};

	if (strings_contain(offered, asked))
		return asked;
	for (size_t i = 0; i < offered.count; i++)
		if (strcasecmp(offered.items[i], asked) == 0)
			return offered.items[i];
	for (size_t i = 0; i < COUNT(synonyms); i++)
		if (strcasecmp(synonyms[i][0], asked) == 0 &&
		    strings_contain(offered, synonyms[i][1]))
			return synonyms[i][1];
	return asked;
}

static void start_in_fresh_sandbox(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;
	const char **argv = invocation->spec.job.argv.items;
	const char *language = argv[0] = find_language(exchange->offer.languages, argv[0]);
	struct error err;

	if (!strings_contain(exchange->offer.languages, language)) {
		error_set(&err, ERR_INVALID, "unknown language \"%.64s\"; use one of", language);
		for (size_t i = 0; i < exchange->offer.languages.count; i++)
			error_append(&err, "%s %s", i ? "," : ":",
				     exchange->offer.languages.items[i]);
		invocation_answer(exchange, answer_error(err.message));
		return;
	}
	if (!(exchange->fields = request_alloc(exchange, sizeof(*exchange->fields))))
		return;
	exchange->fields->sandbox =
		(struct sandbox_request){ exchange->offer.profile, .language = language,
					  .one_shot = true };
	provision_start(exchange, invocation_start_job);
}

void tool_run(struct exchange *exchange, enum tool tool, const json_t *parameters)
{
	struct invocation *invocation = exchange->state;
	struct tool_spec *spec = &invocation->spec;
	struct error err;

	invocation->stage = STAGE_READING;
	spec->job.tool = tool;
	/* A fresh sandbox does not have the directories of the caller's own. */
	spec->job.cwd = tool == TOOL_RUN_CODE ? NULL : exchange_setting(exchange, "X-Tool-Cwd");
	if (spec_read(spec, &exchange->offer, parameters, &exchange->arena, &err) < 0) {
		if (err.code == ERR_CONFLICT)
			invocation_answer(exchange, answer_error(err.message));
		else
			reply_error(exchange, &err);
		return;
	}
	invocation->stage = STAGE_RUNNING;
	if (tool == TOOL_GET_DATETIME)
		invocation_answer(exchange, answer_datetime());
	else if (tool == TOOL_RUN_CODE)
		start_in_fresh_sandbox(exchange);
	else if (tool == TOOL_READ_PROCESS || tool == TOOL_STOP_PROCESS)
		process_read_or_stop(exchange);
	else if (tool_is_for_docker(tool))
		deploy_begin(exchange);
	else
		invocation_start_job(exchange);
}

void tool_close(struct exchange *exchange)
{
	struct invocation *invocation = exchange->state;

	buffer_done(&invocation->output);
	buffer_done(&invocation->deployment.ports);
	spec_done(&invocation->spec);
}
