/*
 * A v2 cgroup can hold processes or share out controllers, but not both. So the server needs one
 * that it is alone in, and moves down into a leaf. A service with Delegate=yes starts that way;
 * otherwise, we ask systemd for a scope.
 */
#include "broker/setup/delegation.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "common/base/cgroup_limits.h"
#include "common/base/process.h"

#define SCOPE_TIMEOUT_MS (5 * SECOND_MS)

/* An ordinary user's systemd is found by way of the environment, and root's needs none. */
static int run_tool(const char *const *argv, int output)
{
	const char *const *env =
		geteuid() == 0 ? (const char *[]){ NULL } : (const char *const *)environ;
	pid_t child = process_spawn(FORMAT("/usr/bin/%s", *argv), argv, env,
				    (int[]){ -1, output, -1 }, 3, &(struct error){ 0 });
	int status;

	return child > 0 && waitpid(child, &status, 0) == child && status == 0 ? 0 : -1;
}

/*
 * Root can write any cgroup, and a user all that their own systemd makes. But in a unit without
 * Delegate=yes, systemd may turn our controllers off again, and with them the sandboxes' limits.
 */
static bool is_delegated(const char *path)
{
	const char *unit = strrchr(path, '/') + 1, *kind = strrchr(unit, '.') ?: "";
	char answer[4] = "";

	if (access("/run/systemd/system", F_OK) < 0)
		return true;
	/* Someone made any other for us, within what was delegated to them. */
	if (!streq(kind, ".service") && !streq(kind, ".scope"))
		return !streq(path, CGROUP_ROOT);
	/* Only the system's own manager sets this, from version 251. */
	if (getxattr(path, "user.delegate", answer, 1) == 1 && *answer == '1')
		return true;

	AUTO_FD int output = memfd_create("answer", MFD_CLOEXEC);
	const char *argv[] = { "systemctl", strstr(path, "/user@") ? "--user" : "--system",
			       "show",      "--property=Delegate",
			       "--value",   "--",
			       unit,        NULL };

	return run_tool(argv, output) == 0 && pread(output, answer, 3, 0) == 3 &&
	       streq(answer, "yes");
}

static int claim(const char *path, bool is_new_scope)
{
	AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	char members[64];

	if (dir < 0 || faccessat(dir, "cgroup.subtree_control", W_OK, 0) < 0)
		return -1;

	/* The machine's top cgroup has no type, and is exempt from the rule. */
	bool is_top = faccessat(dir, "cgroup.type", F_OK, 0) < 0;

	if (!is_top && (file_read_text(dir, "cgroup.procs", members, sizeof(members)) < 0 ||
			!streq(members, FORMAT("%d\n", getpid()))))
		return -1;
	if (!is_new_scope && !is_delegated(path))
		return -1;
	if (!is_top && ((mkdirat(dir, "server", 0755) < 0 && errno != EEXIST) ||
			file_write_text(dir, "server/cgroup.procs", "0") < 0))
		return -1;
	/* One at a time, so that one that was not delegated does not cost the others. */
	file_write_text(dir, "cgroup.subtree_control", "+memory");
	file_write_text(dir, "cgroup.subtree_control", "+cpu");
	file_write_text(dir, "cgroup.subtree_control", "+pids");
	return 0;
}

static int ask_for_scope(const char *unit)
{
	/* clang-format off */
	const char *argv[] = {
		"busctl", geteuid() == 0 ? "--system" : "--user", "--timeout=5", "call",
		"org.freedesktop.systemd1", "/org/freedesktop/systemd1",
		"org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))",
		unit, "fail", "4",
		"PIDs", "au", "1", FORMAT("%d", getpid()),
		"Delegate", "b", "true",
		"CollectMode", "s", "inactive-or-failed",
		"Description", "s", "Cordon sandboxes",
		"0", NULL,
	};
	/* clang-format on */
	return run_tool(argv, -1);
}

/* systemd answers when it has queued the move, not when it has made it. */
static int move_to_scope(char path[static PATH_MAX])
{
	uint64_t deadline_ms = now_ms() + SCOPE_TIMEOUT_MS;
	const char *unit = FORMAT("cordon-%d-%u.scope", getpid(), (unsigned)deadline_ms);

	if (ask_for_scope(unit) < 0)
		return -1;
	for (; now_ms() < deadline_ms; poll(NULL, 0, 1))
		if (cgroup_of("/proc/self", "", path) == 0 && strstr(path, unit))
			return 0;
	return -1;
}

void delegation_claim(struct server *server)
{
	static char parent[PATH_MAX];

	if (!cgroup_is_v2())
		return;
	if ((cgroup_of("/proc/self", "", parent) == 0 && claim(parent, false) == 0) ||
	    (move_to_scope(parent) == 0 && claim(parent, true) == 0))
		server->cgroup_parent = parent;
	else
		server->cgroup_problem = "systemd gave no cgroup; log in with dbus-user-session "
					 "installed, or run as a service with Delegate=yes";
}
