#include "cli/verify/probing.h"

#include "cli/json.h"
#include "cli/sandbox.h"
#include "cli/tree.h"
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
	/* An attached backend has no limits. The probe must not leave files or use them up there.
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

json_t *probing_exec(struct verification *run, json_t *args, uint64_t timeout_ms, struct error *err)
{
	AUTO_JSON json_t *job = json_pack("{so}", "argv", args);

	if (!job || json_array_insert_new(args, 0, json_string(SANDBOX_TMP "/" PROBE_NAME)) < 0) {
		error_no_memory(err);
		return NULL;
	}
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
	AUTO_FREE char *output = strdup(json_text_or(result, "stdout", ""));

	for (char *rest = output, *line; (line = strsep(&rest, "\n"));)
		if (*line)
			take_line(line);
	if (!output || !json_is_false(json_object_get(result, "truncated")))
		report_add(BROKEN, "the probe's output was cut; raise max_output");
}

void probing_try(struct verification *run, struct limits lowered, json_t *args)
{
	AUTO_JSON json_t *owned = args;
	AUTO_JSON json_t *result = NULL;
	struct error err;

	if (probing_enter(run, lowered, &err) < 0 ||
	    !(result = probing_exec(run, json_incref(owned), 0, &err))) {
		report_add(BROKEN, "%s", err.message);
	} else {
		const char *status = json_text_or(result, "status", "no status");
		const json_t *code = json_object_get(result, "exit_code");

		probing_take_evidence(result);
		if (streq(status, "exited") && json_is_integer(code) &&
		    json_integer_value(code) == 0)
			return;

		const char *why =
			json_text_or(result, "message", json_text_or(result, "stderr", ""));

		/* The kernel kills all of gVisor. The launcher reports that, not the runner. */
		if (streq(json_string_value(json_array_get(owned, 1)), "memory") &&
		    streq(status, "sandbox_lost") && strstr(why, "ran out of memory"))
			report_add(HELD, "%s", why);
		else
			report_add(BROKEN, "the probe did not finish (%s): %s", status, why);
	}
	/* The next check gets a new sandbox, so that this failure does not spread to it. */
	sandbox_close(&run->sandbox);
}
