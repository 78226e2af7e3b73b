#include "cli/doctor/trial.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "cli/broker.h"
#include "cli/capture.h"
#include "cli/client.h"
#include "cli/sandbox.h"

/* The broker's errors become findings, so its log is captured and not printed. */
static int start_broker(const struct options *options, int log, struct private_broker *broker,
			struct error *err)
{
	AUTO_FD int terminal = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);

	if (log < 0 || terminal < 0 || dup2(log, STDERR_FILENO) < 0)
		return error_sys(err, "start a broker");

	int result = broker_start_private(options, CMD_RUN, broker, err);

	dup2(terminal, STDERR_FILENO);
	return result;
}

int trial_of_options(const struct options *options, trial_action *action, void *context,
		     struct error *err)
{
	AUTO_FD int log = memfd_create("log", MFD_CLOEXEC);
	struct private_broker broker = { 0 };

	if (start_broker(options, log, &broker, err) < 0)
		return -1;

	json_t *sandbox = client_init(broker.url, err) < 0 ? NULL : sandbox_open(options, err);
	int result = !sandbox ? -1 : action ? action(options, sandbox, context, err) : 0;

	sandbox_close(&sandbox);
	return broker_stop_private(&broker) ? result : capture_last_error(log, err);
}

int trial_of_settings(const json_t *settings, bool needs_limits, trial_action *action,
		      void *context, struct error *err)
{
	AUTO_JSON json_t *profile = json_deep_copy(settings);
	AUTO_JSON json_t *policy =
		json_pack("{si s{sO}}", "version", 1, "profiles", "default", profile);
	AUTO_FD int file = memfd_create("policy", MFD_CLOEXEC);
	char path[32];

	if (!needs_limits)
		json_object_set_new(profile, "allow_unenforced",
				    json_pack("[ssss]", "memory", "swap", "cpus", "pids"));
	if (file < 0 || fchmod(file, 0600) < 0 || json_dumpfd(policy, file, JSON_COMPACT) < 0)
		return error_sys(err, "write a policy for a trial");
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	return trial_of_options(&(struct options){ .policy = path }, action, context, err);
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
