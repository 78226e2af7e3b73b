/* Puts cordon-probe into a sandbox, runs it, and takes what it prints as evidence. */
#include "cli/sandbox.h"
#include "cli/tree.h"
#include "cli/verify/verify.h"
#include "common/base/process.h"

#define PROBE_NAME "cordon-probe"

int probing_enter(struct verification *run, struct limits lowered, struct error *err)
{
	struct options options = *run->options;
	char probe[PATH_MAX];

	if (run->sandbox && memcmp(&lowered, &run->lowered, sizeof(lowered)) == 0)
		return 0;
	sandbox_close(&run->sandbox);
	options.limits.memory = lowered.memory ?: options.limits.memory;
	options.limits.pids = lowered.pids ?: options.limits.pids;
	options.limits.disk = lowered.disk ?: options.limits.disk;

	AUTO_SANDBOX json_t *sandbox = sandbox_open(&options, err);

	if (!sandbox)
		return -1;
	/* An attached backend has no limits. The probe must leave no files there, and fill nothing.
	 */
	if (!json_is_object(json_object_get(sandbox, "limits")))
		return error_set(
			err, ERR_DENIED,
			"profile %s runs jobs in %s, which is someone else's; Cordon isolates "
			"nothing there, so there is nothing to verify",
			json_text_or(sandbox, "profile", "?"), json_text_or(sandbox, "image", "?"));
	/* Into /tmp, which unlike the workspace is never a directory of the host's. */
	if (process_sibling(PROBE_NAME, probe, err) < 0 ||
	    tree_upload(&(struct packing){ probe, PROBE_NAME }, json_text_or(sandbox, "id", ""),
			SANDBOX_TMP, err) < 0)
		return -1;
	run->lowered = lowered;
	run->sandbox = sandbox;
	sandbox = NULL;
	return 0;
}

json_t *probing_exec(struct verification *run, const char **args, uint64_t timeout_ms,
		     struct error *err)
{
	AUTO_JSON json_t *job = json_pack("{s[s]}", "argv", SANDBOX_TMP "/" PROBE_NAME);

	do {
		if (json_array_append_new(json_object_get(job, "argv"), json_string(*args)) < 0) {
			error_no_memory(err);
			return NULL;
		}
	} while (*++args);
	json_set_number(job, "timeout_ms", timeout_ms);
	return sandbox_exec(run->sandbox, job, err);
}

static void take_line(const char *line)
{
	for (enum outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++) {
		const char *rest = after_prefix(line, outcome_words[outcome]);

		if (rest && *rest == ' ') {
			report_add(outcome, "%s", rest + 1);
			return;
		}
	}
	report_add(BROKEN, "the probe's output is garbled: %s", line);
}

void probing_take_evidence(const json_t *result)
{
	AUTO_FREE char *output = xasprintf("%s", json_text_or(result, "stdout", ""));

	for (char *rest = output, *line; (line = strsep(&rest, "\n"));)
		if (*line)
			take_line(line);
	if (!json_is_false(json_object_get(result, "truncated")))
		report_add(BROKEN, "the probe's output was cut; raise max_output");
}

/* Returns whether the probe finished. */
static bool take_result(const json_t *result, const char *attempt)
{
	const char *status = json_text_or(result, "status", "no status");
	const char *why = json_text_or(result, "message", json_text_or(result, "stderr", ""));
	const json_t *code = json_object_get(result, "exit_code");

	probing_take_evidence(result);
	if (streq(status, "exited") && json_is_integer(code) && json_integer_value(code) == 0)
		return true;
	/* The kernel kills all of gVisor. The launcher reports that, not the runner. */
	if (streq(attempt, "memory") && streq(status, "sandbox_lost") &&
	    strstr(why, "ran out of memory"))
		report_add(HELD, "%s", why);
	else
		report_add(BROKEN, "the probe did not finish (%s): %s", status, why);
	return false;
}

void probing_try(struct verification *run, struct limits lowered, const char **args)
{
	AUTO_JSON json_t *result = NULL;
	struct error err;

	if (probing_enter(run, lowered, &err) < 0 || !(result = probing_exec(run, args, 0, &err)))
		report_add(BROKEN, "%s", err.message);
	else if (take_result(result, *args))
		return;
	/* The next check gets a new sandbox, so that this failure does not spread to it. */
	sandbox_close(&run->sandbox);
}
