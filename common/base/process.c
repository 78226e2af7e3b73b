#include "common/base/process.h"

#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>

int process_init(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return -1;
	/* An inherited SIG_IGN for SIGCHLD would make every wait fail. */
	return signal(SIGPIPE, SIG_IGN) == SIG_ERR || signal(SIGCHLD, SIG_DFL) == SIG_ERR ? -1 : 0;
}

int process_sibling(const char *name, char path[static PATH_MAX], struct error *err)
{
	/* Found once, since the link dangles when an upgrade has replaced this executable. */
	static char self[PATH_MAX];

	if (!*self) {
		if (!realpath("/proc/self/exe", path))
			return error_sys(err, "find this executable");
		memcpy(self, path, (size_t)(strrchr(path, '/') - path));
	}
	if (path_format(path, "%s/%s", self, name) < 0 || access(path, X_OK) < 0)
		return error_sys(err, "%s must stand in %s", name, self);
	return 0;
}

static int close_from(int first)
{
	struct rlimit limit;

	if (close_range((unsigned)first, ~0U, 0) == 0)
		return 0;
	/* Linux before 5.9, or an engine's filter that is as old. */
	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return -1;
	for (int fd = first; (rlim_t)fd < limit.rlim_cur; fd++)
		close(fd);
	return 0;
}

void process_default_signals(void)
{
	for (int number = 1; number <= SIGSYS; number++)
		signal(number, SIG_DFL);
}

int process_prepare_child(const int *fds, size_t count)
{
	process_default_signals();
	return process_prepare_plain_child(fds, count);
}

int process_prepare_plain_child(const int *fds, size_t count)
{
	int moved[SPAWN_FDS_MAX];
	sigset_t none;

	if (count > SPAWN_FDS_MAX)
		abort();
	/* Out of the way first, since a target number may hold a source that is still needed. */
	for (size_t i = 0; i < count; i++) {
		int source = fds[i] >= 0 ? fds[i] : open("/dev/null", O_RDWR | O_CLOEXEC);

		moved[i] =
			source >= (int)count ? source : fcntl(source, F_DUPFD_CLOEXEC, (int)count);
		if (moved[i] < 0)
			return -1;
	}
	for (size_t i = 0; i < count; i++)
		if (dup2(moved[i], (int)i) < 0)
			return -1;
	if (close_from((int)count) < 0)
		return -1;

	signal(SIGPIPE, SIG_DFL);
	sigemptyset(&none);
	return sigprocmask(SIG_SETMASK, &none, NULL);
}

int process_lower_limit(unsigned resource, uint64_t wanted)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit) < 0)
		return -1;
	limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, wanted);
	return setrlimit(resource, &limit);
}

int process_socket_pair(int type, int *other, struct error *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) < 0)
		return error_sys(err, "make a pair of sockets");
	*other = pair[1];
	return pair[0];
}

pid_t process_spawn(const char *path, const char *const *argv, const char *const *envp,
		    const int *fds, size_t count, struct error *err)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all, none;
	pid_t pid = -1;
	int failure = 0, above = (int)count;

	/* sigfillset() leaves out libc's own two, which the child would then have ignored. */
	memset(&all, 0xff, sizeof(all));
	sigemptyset(&none);
	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF |
						      POSIX_SPAWN_SETSIGMASK);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setsigmask(&attributes, &none);
	/* Out of the way first, since a target number may hold a source that is still needed. */
	for (size_t i = 0; i < count; i++)
		above = MAX(above, fds[i] + 1);
	for (int i = 0; i < (int)count; i++)
		failure |= fds[i] < 0
				   ? posix_spawn_file_actions_addopen(&actions, above + i,
								      "/dev/null", O_RDWR, 0)
				   : posix_spawn_file_actions_adddup2(&actions, fds[i], above + i);
	for (int i = 0; i < (int)count; i++)
		failure |= posix_spawn_file_actions_adddup2(&actions, above + i, i);
	failure |= posix_spawn_file_actions_addclosefrom_np(&actions, (int)count);
	if (!failure)
		failure = posix_spawn(&pid, path, &actions, &attributes, unconst(argv),
				      unconst(envp));
	if ((errno = failure))
		pid = error_sys(err, "run %s", path);
	posix_spawn_file_actions_destroy(&actions);
	return pid;
}
