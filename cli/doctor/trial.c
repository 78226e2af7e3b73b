#include <sys/mman.h>

#include "cli/doctor/doctor.h"
#include "cli/flags_policy.h"
#include "cli/sandbox.h"
#include "cli/server.h"

static int ask_uid(const json_t *sandbox, unsigned long *uid, struct error *err)
{
	AUTO_JSON json_t *job = json_pack("{s[ss]}", "argv", "id", "-u");
	AUTO_JSON json_t *result = sandbox_exec(sandbox, job, err);
	const char *why = json_text_or(result, "message", json_text_or(result, "stderr", ""));
	char *end;

	if (!result)
		return -1;
	*uid = strtoul(json_text_or(result, "stdout", ""), &end, 10);
	return *end == '\n'
		       ? 0
		       : error_set(err, ERR_UNAVAILABLE, "`id -u` failed in a sandbox: %s", why);
}

static int open_sandboxes(const struct options *options, unsigned long uids[2], struct error *err)
{
	AUTO_SANDBOX json_t *first = sandbox_open(options, err);

	if (!first || !uids)
		return first ? 0 : -1;

	AUTO_SANDBOX json_t *second = sandbox_open(options, err);

	return !second || ask_uid(first, &uids[0], err) < 0 ? -1 : ask_uid(second, &uids[1], err);
}

/* The broker's errors become findings, so its log is captured and not printed. */
int trial_of_options(const struct options *options, unsigned long uids[2], struct error *err)
{
	AUTO_FD int log = memfd_create("log", MFD_CLOEXEC);
	int result = server_start_private(options, CMD_RUN, log, err) < 0
			     ? -1
			     : open_sandboxes(options, uids, err);

	return server_stop_private() ? result : server_last_error(log, err);
}

int trial_of_settings(json_t *settings, unsigned long uids[2], struct error *err)
{
	AUTO_JSON json_t *policy =
		json_pack("{si s{sO}}", "version", 1, "profiles", "default", settings);
	AUTO_FD int file = flags_policy_write(policy, err);
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", file);

	return file < 0 ? -1 : trial_of_options(&(struct options){ .policy = path }, uids, err);
}

const char *trial_take_remedy(struct error *err)
{
	char *lead = strcasestr(err->message, " run: sudo ");

	if (!lead || lead == err->message)
		return NULL;
	/* With the full stop or the semicolon before it. */
	lead[-1] = '\0';
	return lead + strlen(" run: ");
}

bool trial_lacked_limits(struct error *err)
{
	char *advice = strstr(err->message, "; nothing was run");

	if (advice)
		*advice = '\0';
	return after_prefix(err->message, "this host cannot limit") ||
	       after_prefix(err->message, "this cluster cannot limit");
}
