/* exec -d, jobs, logs and kill. */
#include "cli/background.h"

#include <signal.h>
#include <stdio.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/job.h"
#include "cli/table.h"
#include "common/base/io.h"
#include "common/base/units.h"

int background_start(const struct options *options, json_t *body, struct error *err)
{
	AUTO_JSON json_t *job = NULL;
	const struct request request = { .method = "POST",
					 .sandbox = options->operands.items[0],
					 .path = "/exec",
					 .json = body,
					 .answer = &job };
	char id[CELL_MAX];

	json_object_del(body, "stream");
	json_object_del(body, "stdin_open");
	json_object_del(body, "encoding");
	json_object_set_new(body, "background", json_true());
	if (client_send(&request, err) < 0)
		return -1;
	if (options->json)
		return client_print_json(job);
	client_report_notice(job);
	text_escape(id, sizeof(id), json_text_or(job, "id", "-"));
	puts(id);
	return 0;
}

static json_t *fetch_jobs(const char *sandbox, struct error *err)
{
	json_t *answer = NULL;
	const struct request request = {
		.method = "GET", .sandbox = sandbox, .path = "/jobs", .answer = &answer
	};

	return client_init(NULL, err) < 0 || client_send(&request, err) < 0 ? NULL : answer;
}

int command_jobs(struct options *options, struct error *err)
{
	static const struct column columns[] = { { "id", "ID" },
						 { "status", "STATUS" },
						 { "started_at", "STARTED" },
						 { "command", "COMMAND" } };
	AUTO_JSON json_t *answer = fetch_jobs(options->operands.items[0], err);
	json_t *jobs = json_object_get(answer, "jobs"), *job;
	size_t index;

	if (!answer)
		return -1;
	if (options->json)
		return client_print_json(answer);
	json_array_foreach(jobs, index, job)
		if (streq(json_text_or(job, "status", ""), "exited"))
			json_object_set_new(job, "status",
					    json_sprintf("exited %" JSON_INTEGER_FORMAT,
							 json_integer_value(json_object_get(
								 job, "exit_code"))));
	table_print(jobs, columns, COUNT(columns));
	return 0;
}

static int path_of_job(char path[static PATH_MAX], const char *id, const char *rest,
		       struct error *err)
{
	if (!text_is_name(id))
		return error_set(err, ERR_INVALID, "\"%.100s\" is not a job's id", id);
	return path_format(path, "/jobs/%s%s", id, rest);
}

static const char *latest_of(const json_t *jobs)
{
	for (size_t i = json_array_size(jobs); i--;)
		if (json_is_true(json_object_get(json_array_get(jobs, i), "background")))
			return json_text_or(json_array_get(jobs, i), "id", NULL);
	return NULL;
}

int command_logs(struct options *options, struct error *err)
{
	const char *sandbox = options->operands.items[0];
	const char *id = options->operands.count > 1 ? options->operands.items[1] : NULL;
	AUTO_JSON json_t *answer = NULL;
	struct job_outcome outcome;
	char path[PATH_MAX];

	if (id ? client_init(NULL, err) < 0 : !(answer = fetch_jobs(sandbox, err)))
		return -1;
	if (!id && !(id = latest_of(json_object_get(answer, "jobs"))))
		return error_set(err, ERR_NOT_FOUND,
				 "sandbox %s has no background job; `cordon exec -d` starts one",
				 sandbox);
	if (path_of_job(path, id,
			options->follow ? "/output?encoding=raw&follow=true"
					: "/output?encoding=raw&stream=true",
			err) < 0 ||
	    job_follow_output(sandbox, path, &outcome, err) < 0)
		return -1;
	return options->follow ? outcome.exit_status : 0;
}

static int add_signal(json_t *body, const char *word, struct error *err)
{
	const char *name = strncasecmp(word, "SIG", 3) == 0 ? word + 3 : word;
	uint64_t number = 0;

	for (int known = 1; known <= SIGSYS; known++)
		if (strcasecmp(name, sigabbrev_np(known)) == 0)
			number = (uint64_t)known;
	if (!number && (quantity_parse(UNIT_COUNT, word, &number, err) < 0 || !number))
		return error_set(err, ERR_INVALID,
				 "--signal: \"%.64s\" is not a signal's name or number", word);
	client_set_number(body, "signal", number);
	return 0;
}

int command_kill(struct options *options, struct error *err)
{
	AUTO_JSON json_t *body = options->signal ? json_object() : NULL;
	char path[PATH_MAX];
	const struct request request = { .method = body ? "POST" : "DELETE",
					 .sandbox = options->operands.items[0],
					 .path = path,
					 .json = body };

	if ((body && add_signal(body, options->signal, err) < 0) ||
	    path_of_job(path, options->operands.items[1], body ? "/signal" : "", err) < 0 ||
	    client_init(NULL, err) < 0)
		return -1;
	return client_send(&request, err);
}
