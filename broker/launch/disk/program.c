#include "broker/launch/disk/program.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "broker/launch/launcher.h"
#include "common/base/process.h"

#define TIMEOUT_MS (30 * MINUTE_MS)

/* Not PATH: a user's own directory there must not choose what root runs. */
static int find(const char *name, char path[static PATH_MAX], struct error *err)
{
	static const char *const places[] = { "/usr/sbin", "/sbin", "/usr/bin", "/bin" };

	for (size_t i = 0; i < COUNT(places); i++)
		if (path_format(path, "%s/%s", places[i], name) == 0 && access(path, X_OK) == 0)
			return 0;
	return error_set(err, ERR_UNAVAILABLE, "%s is missing; run: sudo apt install e2fsprogs",
			 name);
}

static _Noreturn void become(const char *path, const char *const *argv, int file, int output)
{
	/* What an image is like must not depend on the host's settings. */
	static const char *const env[] = { "MKE2FS_CONFIG=/dev/null", NULL };

	if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 &&
	    process_prepare_child((const int[]){ -1, output, output, file }, 4) == 0)
		execve(path, unconst(argv), unconst(env));
	_exit(127);
}

/* False if it must be stopped. */
static bool follow(int output, bool may_be_stopped, struct stderr_tail *words)
{
	for (uint64_t deadline_ms = now_ms() + TIMEOUT_MS; now_ms() < deadline_ms;) {
		struct pollfd fds[] = { { .fd = output, .events = POLLIN },
					{ .fd = may_be_stopped ? LAUNCHER_FD_CONTROL : -1,
					  .events = POLLIN } };
		uint8_t bytes[1024];

		if (poll(fds, COUNT(fds), REPORT_INTERVAL_MS) == 0 && may_be_stopped)
			launcher_progress("still preparing the workspace");
		if (fds[1].revents)
			return false;
		if (!fds[0].revents)
			continue;

		ssize_t got = read(output, bytes, sizeof(bytes));

		if (got <= 0)
			return true;
		stderr_tail_add(words, (struct slice){ bytes, (size_t)got });
	}
	return false;
}

int program_run(const char *const *argv, int file, int worst_status, bool may_be_stopped,
		struct error *err)
{
	struct stderr_tail words = { "" };
	char path[PATH_MAX];
	int ends[2], status;

	if (find(argv[0], path, err) < 0)
		return -1;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "run %s", path);

	AUTO_FD int output = ends[0];
	pid_t pid = fork();

	if (pid == 0)
		become(path, argv, file, ends[1]);
	fd_close(&ends[1]);
	if (pid < 0)
		return error_sys(err, "run %s", path);

	bool has_ended = follow(output, may_be_stopped, &words);

	if (!has_ended)
		kill(pid, SIGTERM);
	fd_close(&output);
	if (waitpid(pid, &status, 0) < 0)
		return error_sys(err, "wait for %s", path);
	if (has_ended && WIFEXITED(status) && WEXITSTATUS(status) <= worst_status)
		return 0;
	return error_set(err, ERR_UNAVAILABLE, "%s %s: %s", argv[0],
			 has_ended ? "failed" : "was stopped", stderr_tail_text(&words));
}
