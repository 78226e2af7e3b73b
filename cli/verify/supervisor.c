/*
 * The check of the supervisor's confinement. The kernel says that the live one is confined, and a
 * trial of the same executable shows what that confinement stops.
 */
#include <dirent.h>
#include <glob.h>
#include <signal.h>
#include <sys/wait.h>

#include "cli/verify/verify.h"
#include "common/base/process.h"
#include "common/wire/trial.h"

#define SUPERVISOR_NAME "cordon-supervisor"

/* The kernel keeps this much of a process's name. */
#define NAME_KEPT 15

/* Of /proc/PID/status. */
#define STATUS_MAX (16 * KIB)

/* What follows the label, up to the end of the text. Empty if there is no such line. */
static const char *field(const char *status, const char *label)
{
	const char *line = strstr(status, FORMAT("\n%s", label));
	const char *value = line ? after_prefix(line + 1, label) : "";

	return value + strspn(value, " \t");
}

static unsigned long long number(const char *status, const char *label, int base)
{
	return strtoull(field(status, label), NULL, base);
}

static bool find_supervisor(pid_t broker, char status[static STATUS_MAX])
{
	glob_t all = { 0 };
	bool found = false;

	glob("/proc/[0-9]*/status", GLOB_NOSORT, NULL, &all);
	for (size_t i = 0; !found && i < all.gl_pathc; i++)
		found = file_read_text(AT_FDCWD, all.gl_pathv[i], status, STATUS_MAX) == 0 &&
			number(status, "PPid:", 10) == (unsigned long long)broker &&
			after_prefix(status, FORMAT("Name:\t%.*s", NAME_KEPT, SUPERVISOR_NAME));
	globfree(&all);
	return found;
}

static void check_filter(const char *live)
{
	char ours[STATUS_MAX] = "";

	file_read_text(AT_FDCWD, "/proc/self/status", ours, sizeof(ours));

	/* In a container every process has a filter. Linux counts them from 5.9. */
	bool has_own_filter =
		number(live, "Seccomp:", 10) == 2 &&
		(!*field(live, "Seccomp_filters:") ||
		 number(live, "Seccomp_filters:", 10) > number(ours, "Seccomp_filters:", 10));
	bool is_final = number(live, "NoNewPrivs:", 10) == 1;
	unsigned long long permitted = number(live, "CapPrm:", 16);

	report_add(
		has_own_filter && is_final && !permitted && *field(live, "CapPrm:") ? HELD : BROKEN,
		"the live one, pid %llu, has %s filter of its own, %s, and the capabilities %#llx",
		number(live, "Pid:", 10), has_own_filter ? "a" : "no",
		is_final ? "no_new_privs" : "the means to gain privilege", permitted);
}

static void check_user(const char *live)
{
	unsigned long long uid = number(live, "Uid:", 10), gid = number(live, "Gid:", 10);
	bool has_groups = *field(live, "Groups:") != '\n';

	report_add(uid && gid && !has_groups ? HELD : BROKEN,
		   "it runs as %llu:%llu, with %s other groups", uid, gid,
		   has_groups ? "some" : "no");
}

static void check_root(const char *live)
{
	const char *path = FORMAT("/proc/%llu/root", number(live, "Pid:", 10));
	DIR *root = opendir(path);
	size_t entries = 0;

	if (!root) {
		report_add(UNTRIED, "cannot list %s: %s", path, strerror(errno));
		return;
	}
	for (const struct dirent *entry; (entry = readdir(root));)
		entries += !streq(entry->d_name, ".") && !streq(entry->d_name, "..");
	closedir(root);
	report_add(entries ? BROKEN : HELD, "its root directory has %zu entries", entries);
}

/* The filter kills, except that it answers an open with EACCES. Other errors are the kernel's. */
static void hold_trial(const char *action, unsigned long long uid)
{
	AUTO_FREE char *output = NULL;
	char path[PATH_MAX];
	struct error err;
	const char *argv[] = { path, TRIAL_FLAG, action, xasprintf("%llu", uid), NULL };
	int status = process_sibling(SUPERVISOR_NAME, path, &err) < 0
			     ? -1
			     : program_output(argv, (char *[]){ NULL }, STDOUT_FILENO, -1, &output,
					      &err);

	if (status < 0 || !after_prefix(output, TRIAL_READY))
		report_add(BROKEN, "%s was not tried: %s", action,
			   status < 0 ? err.message : output);
	else if (WIFSIGNALED(status))
		report_add(WTERMSIG(status) == SIGSYS ? HELD : BROKEN,
			   "%s, once confined: killed by SIG%s", action,
			   sigabbrev_np(WTERMSIG(status)) ?: "?");
	else if (streq(action, "open") && WEXITSTATUS(status) == EACCES)
		report_add(HELD, "%s, once confined: %s", action, strerror(EACCES));
	else
		report_add(BROKEN, "%s got past the filter: %s", action,
			   status ? strerror(WEXITSTATUS(status)) : "it worked");
}

void check_supervisor(struct verification *run)
{
	static const char *const actions[] = { "open", "socket", "connect", "exec" };
	char live[STATUS_MAX];

	if (!run->broker) {
		report_add(UNTRIED, "a client cannot see the server's processes");
		return;
	}
	if (!find_supervisor(run->broker, live)) {
		report_add(
			BROKEN,
			"/proc shows no supervisor below the broker; is it mounted with hidepid?");
		return;
	}
	check_filter(live);
	if (geteuid() == 0) {
		check_user(live);
		check_root(live);
	} else {
		report_add(NOTED, "only root can give it a user and a root directory of its own");
	}
	for (size_t i = 0; i < COUNT(actions); i++)
		hold_trial(actions[i], number(live, "Uid:", 10));
}
