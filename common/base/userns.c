#include "common/base/userns.h"

#include <libgen.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/process.h"

static int write_maps(const char *process, const char *uid_map, const char *gid_map)
{
	if (file_write_text(AT_FDCWD, FORMAT("%s/uid_map", process), uid_map) < 0)
		return -1;
	return file_write_text(AT_FDCWD, FORMAT("%s/gid_map", process), gid_map);
}

int userns_map(pid_t pid, const char *uid_map, const char *gid_map)
{
	return write_maps(FORMAT("/proc/%d", pid), uid_map, gid_map);
}

/* Only a process can make one. */
int userns_create(const char *uid_map, const char *gid_map)
{
	int ends[2], userns = -1;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;

	pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, NULL);

	/* It stays until our end of the pipe closes. */
	if (pid == 0) {
		close(ends[1]);
		_exit(read(ends[0], &userns, 1) < 0);
	}
	if (pid > 0 && userns_map(pid, uid_map, gid_map) == 0)
		userns = open(FORMAT("/proc/%d/ns/user", pid), O_RDONLY | O_CLOEXEC);
	fd_close(&ends[0]);
	fd_close(&ends[1]);
	if (pid > 0)
		waitpid(pid, NULL, 0);
	return userns;
}

int userns_enter_own(void)
{
	const char *uid_map = FORMAT("%u %u 1", geteuid(), geteuid());
	const char *gid_map = FORMAT("%u %u 1", getegid(), getegid());

	if (unshare(CLONE_NEWUSER) < 0 ||
	    file_write_text(AT_FDCWD, "/proc/self/setgroups", "deny") < 0)
		return -1;
	return write_maps("/proc/self", uid_map, gid_map);
}

static bool kernel_setting_is(const char *path, const char *value)
{
	char text[32];

	return file_read_text(AT_FDCWD, path, text, sizeof(text)) == 0 && streq(text, value);
}

int userns_explain(struct error *err)
{
	char path[PATH_MAX];
	struct error unknown;

	error_sys(err, "make a user namespace");
	if (kernel_setting_is("/proc/sys/user/max_user_namespaces", "0\n"))
		return error_append(err, "; run: sudo sysctl user.max_user_namespaces=15000");
	if (kernel_setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"))
		return error_append(err, "; run: sudo sysctl kernel.unprivileged_userns_clone=1");
	if (kernel_setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n") &&
	    process_sibling("cordon-runner", path, &unknown) == 0)
		return error_append(
			err,
			"; AppArmor restricts user namespaces here. Run: sudo install -m 644 "
			"%s/cordon.apparmor /etc/apparmor.d/cordon && "
			"sudo apparmor_parser -r /etc/apparmor.d/cordon",
			dirname(path));
	return error_append(
		err,
		"; the local backend needs user namespaces, which a container usually forbids");
}
