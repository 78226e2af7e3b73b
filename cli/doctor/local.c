/* What the local backend needs: user namespaces, cgroups and uids. */
#include <sched.h>
#include <sys/wait.h>

#include "cli/doctor/doctor.h"
#include "common/base/cgroup_limits.h"
#include "common/base/system.h"

#define APPARMOR_SETTING "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
#define CORDON "\"$(command -v cordon)\""
#define AS_ROOT "sudo " CORDON " serve"

/* A server's clients cannot mount. Under root, `run` gives jobs the user who owns the mount. */
#define WITH_MOUNT CORDON " run --mount .:rw -- id # or serve"

static void examine_skopeo(void)
{
	char path[PATH_MAX];
	struct error err;

	if (system_find("skopeo", path, &err) == 0)
		findings_add("skopeo", HEALTH_OK, NULL, "%s can pull images", path);
	else
		findings_add("skopeo", HEALTH_WARN, "sudo apt install skopeo",
			     "without it, images can be imported and not pulled");
}

/* The kernel's errno, or 0. */
static int try_user_namespace(void)
{
	pid_t child = fork();
	int status;

	if (child == 0)
		_exit(unshare(CLONE_NEWUSER) < 0 || unshare(CLONE_NEWNS) < 0 ? errno : 0);
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return errno;
	return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

/* AppArmor can allow the broker what it refuses us, so a sandbox that started settles it. */
static void examine_namespaces(bool works, const char *remedy)
{
	int cause = works ? 0 : try_user_namespace();

	if (cause)
		findings_add("user_namespaces", HEALTH_FAIL, remedy, "making one: %s",
			     strerror(cause));
	else
		findings_add("user_namespaces", HEALTH_OK, NULL, "%s",
			     works ? "a sandbox started in one" : "this command made one");
}

/* `refusal` is what the broker said, or NULL if a sandbox started. */
static void examine_apparmor(const char *refusal, const char *remedy)
{
	char setting[8];

	if (file_read_text(AT_FDCWD, APPARMOR_SETTING, setting, sizeof(setting)) < 0 ||
	    *setting == '0')
		findings_add("apparmor", HEALTH_OK, NULL,
			     "it does not restrict user namespaces here");
	else if (!refusal)
		findings_add("apparmor", HEALTH_OK, NULL,
			     "it restricts user namespaces, but not Cordon's");
	else if (strstr(refusal, "AppArmor"))
		findings_add("apparmor", HEALTH_FAIL, remedy,
			     "it allows user namespaces only to programs whose profile says so");
	else
		findings_add("apparmor", HEALTH_WARN, NULL,
			     "it restricts user namespaces; run this again once the rest is fixed");
}

const char *local_limits_remedy(void)
{
	bool is_v2 = cgroup_is_v2();

	if (geteuid() == 0)
		return is_v2 ? "systemd-run --scope -p Delegate=yes " WITH_MOUNT : NULL;
	if (!is_v2)
		return "sudo " WITH_MOUNT;
	return "sudo apt install dbus-user-session && sudo mkdir -p "
	       "/etc/systemd/system/user@.service.d && "
	       "printf '[Service]\\nDelegate=cpu memory pids\\n' | "
	       "sudo tee /etc/systemd/system/user@.service.d/delegate.conf && "
	       "sudo systemctl daemon-reload # then log in again";
}

static void examine_limits(void)
{
	AUTO_JSON json_t *settings = json_pack("{ss}", "backend", "local");
	struct error err;

	if (trial_of_settings(settings, NULL, &err) == 0)
		findings_add("local_limits", HEALTH_OK, NULL,
			     "a sandbox got limits on memory, swap, cpus and pids");
	else if (trial_lacked_limits(&err))
		findings_add("local_limits", HEALTH_WARN, local_limits_remedy(), "%s", err.message);
	else
		findings_add("local_limits", HEALTH_FAIL, NULL, "%s", err.message);
}

static void examine_uids(const unsigned long uids[static 2])
{
	if (uids[0] != uids[1])
		findings_add("separate_uids", HEALTH_OK, NULL, "two sandboxes ran as %lu and %lu",
			     uids[0], uids[1]);
	else
		findings_add("separate_uids", HEALTH_WARN, AS_ROOT,
			     "two sandboxes both ran as %lu, and so share the kernel's allowances "
			     "for a uid, such "
			     "as inotify instances; only root can give local sandboxes their own",
			     uids[0]);
}

void examine_local(void)
{
	AUTO_JSON json_t *settings =
		json_pack("{ss s[ssss]}", "backend", "local", "allow_unenforced", "memory", "swap",
			  "cpus", "pids");
	unsigned long uids[2] = { 0 };
	struct error err;
	bool works = trial_of_settings(settings, uids, &err) == 0;
	const char *remedy = works ? NULL : trial_take_remedy(&err);

	findings_add("local", works ? HEALTH_OK : HEALTH_FAIL, remedy, "%s",
		     works ? "a sandbox started and ran a job" : err.message);
	examine_skopeo();
	examine_namespaces(works, remedy);
	examine_apparmor(works ? NULL : err.message, remedy);
	if (!works)
		return;
	examine_limits();
	examine_uids(uids);
}
