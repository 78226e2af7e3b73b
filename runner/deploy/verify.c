/*
 * docker_verify. It finds a policy's mistakes. It runs in the VM, so it proves nothing about one
 * that a hostile job has had.
 */
#include <mntent.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "runner/deploy/command.h"

static bool has_failed;

static void say_check(bool holds, const char *claim, const char *evidence)
{
	say("%s  %s: %s", holds ? "PASS" : "FAIL", claim, evidence);
	has_failed |= !holds;
}

static void check_variable(const char *claim, const char *name)
{
	say_check(!getenv(name), claim,
		  getenv(name) ? text_make("%s has arrived", name)
			       : text_make("the server has %s, and the VM does not", name));
}

static void check_daemon(const struct tool_call *call)
{
	const char *hosts = call_text(call, "host_boot_id");
	const char *found =
		command_do(call, "docker info --format={{.Name}},{{.KernelVersion}}", NULL)->output;
	struct utsname ours = { 0 };
	char boot_id[8 + 1] = "";

	uname(&ours);
	file_read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot_id, sizeof(boot_id));
	say_check(*hosts && *boot_id && !streq(hosts, boot_id) &&
			  streq(found, text_make("%s,%s", ours.nodename, ours.release)),
		  "the daemon is not the host's",
		  text_make("its machine and kernel are %s; this is %s, whose boot is %s and "
			    "the host's %s",
			    found, ours.nodename, boot_id, hosts));
}

/* The first path in or at a mount that should not be there, or NULL. */
static const char *find_private(const char *mount)
{
	static const char *const names[] = { "/.ssh",        "/.docker/config.json",
					     "/.gnupg",      "/.bash_history",
					     "/docker.sock", "/run/docker.sock",
					     "/id_rsa",      "/id_ed25519" };
	struct stat status;

	if (stat(mount, &status) == 0 && S_ISSOCK(status.st_mode))
		return mount;
	for (size_t i = 0; i < COUNT(names); i++) {
		const char *path = text_make("%s%s", mount, names[i]);

		if (lstat(path, &status) == 0)
			return path;
	}
	return NULL;
}

static void check_mounts(void)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	const char *shared = "",
		   *exposed = table ? NULL : "/proc/self/mounts cannot be read, so anything";

	for (const struct mntent *mount; !exposed && (mount = getmntent(table));)
		if (streq(mount->mnt_type, "9p")) {
			shared = text_make("%s %s", shared, mount->mnt_dir);
			exposed = find_private(text_make("%s", mount->mnt_dir));
		}
	say_check(!exposed, "no socket, home, or SSH or Docker settings of the host's are visible",
		  exposed ? text_make("%s is there", exposed)
			  : text_make("the host shares only%s", *shared ? shared : " nothing"));
}

static void check_contexts(const struct tool_call *call)
{
	const char *found =
		command_do(call, "docker context ls --format={{.Name}}={{.DockerEndpoint}}", NULL)
			->output;

	say_check(streq(found, "default=unix://" SANDBOX_DOCKER_SOCKET),
		  "there is only the default context", found);
}

static void check_ports(const struct tool_call *call)
{
	const char *all = "";
	bool holds = true;
	size_t at = 0;

	for (const char *each; (each = call_next(call, "published", &at));) {
		all = text_make("%s %.*s", all, (int)strcspn(each, " "), each);
		holds &= after_prefix(each, "127.0.0.1:") != NULL;
	}
	say_check(holds, "ports are on the host's loopback only",
		  text_make("it listens on%s", *all ? all : " none"));
}

bool deploy_verify(const struct tool_call *call)
{
	check_variable("the host's DOCKER_ variables stay out", PLANTED_DOCKER_VARIABLE);
	if (getenv(PLANTED_OTHER_VARIABLE) && strchr(call_text(call, "forwarded"), '*'))
		say("WARN  passthrough is on: the host's other variables, with any secrets in "
		    "them, are in the VM");
	else
		check_variable("unlisted variables stay out", PLANTED_OTHER_VARIABLE);
	check_daemon(call);
	check_mounts();
	check_contexts(call);
	check_ports(call);
	return !has_failed;
}
