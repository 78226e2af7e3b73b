/* jobs, logs and kill. */

#include <signal.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/job.h"
#include "cli/table.h"
#include "common/base/units.h"

int command_jobs(struct options *options, struct error *err)
{
	static const struct column columns[] = { { "id", "ID" },
						 { "status", "STATUS" },
						 { "started_at", "STARTED" },
						 { "command", "COMMAND" } };
	AUTO_JSON json_t *answer =
		client_ask("GET", options->operands.items[0], "/jobs", NULL, err);
	json_t *jobs = json_object_get(answer, "jobs"), *job;
	size_t index;

	if (!answer)
		return -1;
	if (options->json)
		return json_print(answer);
	json_array_foreach(jobs, index, job)
		if (json_text_is(job, "status", "exited"))
			json_object_set_new(
				job, "status",
				json_sprintf("exited %lld", json_int(job, "exit_code")));
	table_print(jobs, columns, COUNT(columns));
	return 0;
}

static const char *latest_of(const json_t *jobs)
{
	for (size_t i = json_array_size(jobs); i--;)
		if (json_flag(json_array_get(jobs, i), "background"))
			return json_text_or(json_array_get(jobs, i), "id", NULL);
	return NULL;
}

int command_logs(struct options *options, struct error *err)
{
	const char *sandbox = options->operands.items[0];
	const char *id = options->operands.count > 1 ? options->operands.items[1] : NULL;
	AUTO_JSON json_t *answer = NULL;

	if (!id && !(answer = client_ask("GET", sandbox, "/jobs", NULL, err)))
		return -1;
	if (!id && !(id = latest_of(json_object_get(answer, "jobs"))))
		return error_set(err, ERR_NOT_FOUND,
				 "sandbox %s has no background job; `cordon exec -d` starts one",
				 sandbox);
	return job_follow_output(options, sandbox, id, err);
}

static uint64_t signal_named(const char *word)
{
	const char *name = strncasecmp(word, "SIG", 3) == 0 ? word + 3 : word;
	struct error err;
	uint64_t number;

	for (int known = 1; known <= SIGSYS; known++)
		if (strcasecmp(name, sigabbrev_np(known)) == 0)
			return (uint64_t)known;
	if (quantity_parse(UNIT_COUNT, word, &number, &err) < 0 || !number)
		fatal("--signal: \"%.64s\" is not a signal's name or number", word);
	return number;
}

int command_kill(struct options *options, struct error *err)
{
	const char *sandbox = options->operands.items[0], *job = options->operands.items[1];
	AUTO_JSON json_t *body = json_object();

	if (!options->signal)
		return client_send(&(struct request){ "DELETE", sandbox, job }, err);
	json_set_number(body, "signal", signal_named(options->signal));
	return client_send(&(struct request){ "POST", sandbox, job, "/signal", .json = body }, err);
}
