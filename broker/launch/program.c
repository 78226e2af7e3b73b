#include "broker/launch/program.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/system.h"
#include "common/wire/login.h"

#define RUN_TIMEOUT_MS (30 * MINUTE_MS)
#define OUTPUT_MAX (8 * MIB)
#define VARIABLES_MAX 32

static const struct kind {
	bool keeps_privilege;
	const char *setting;                  /* one variable with a fixed value, or NULL */
	const char *inherited[VARIABLES_MAX]; /* those of the server's that it gets */
} kinds[] = {
	/* What an image is like must not depend on the host's settings. */
	[PROGRAM_SYSTEM] = { true, "MKE2FS_CONFIG=/dev/null" },
	[PROGRAM_SSH] = { .inherited = { "HOME", "USER", "LOGNAME", "XDG_RUNTIME_DIR",
					 "SSH_AUTH_SOCK", "KRB5CCNAME", "KRB5_CONFIG" } },
	/* A user's preferences could add flags, such as one that asks before each deletion. */
	[PROGRAM_KUBECTL] = { false,
			      "KUBERC=off",
			      { "HOME", "KUBECONFIG", "KUBECACHEDIR", "KUBERNETES_SERVICE_HOST",
				"KUBERNETES_SERVICE_PORT", GO_NETWORK_VARIABLES } },
	/* It confines itself, and what it runs. */
	[PROGRAM_IMAGE] = { true,
			    NULL,
			    { "CONTAINERS_REGISTRIES_CONF", HELPER_VARIABLES,
			      GO_NETWORK_VARIABLES } },
	/* It is the engine. CONTAINER_HOST or CONTAINER_CONNECTION would make it a client. */
	[PROGRAM_PODMAN] = { true,
			     NULL,
			     { "HOME", "USER", "TMPDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME",
			       "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "CONTAINERS_CONF",
			       "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_REGISTRIES_CONF",
			       "CONTAINERS_STORAGE_CONF", "STORAGE_DRIVER", "STORAGE_OPTS",
			       "REGISTRY_AUTH_FILE", GO_NETWORK_VARIABLES } },
};

static _Noreturn void become(const struct program *run, const struct kind *kind, const char *path,
			     const char *const *argv, const int *fds, size_t count)
{
	const char *env[VARIABLES_MAX + 2] = { "PATH=" SYSTEM_DIRECTORIES, kind->setting };
	struct error err;

	system_inherit(env + (kind->setting ? 2 : 1), kind->inherited);
	if (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || process_prepare_child(fds, count) < 0) {
		error_sys(&err, "start %s", path);
	} else if ((kind->keeps_privilege || launcher_keep_capabilities(0, &err) == 0) &&
		   (!run->prepare || run->prepare(run->context, &err) == 0)) {
		execve(path, unconst(argv), unconst(env));
		error_sys(&err, "cannot run %s", path);
	}
	log_line("%s", err.message);
	_exit(EXIT_REFUSED);
}

int program_start(struct program *run, enum program_kind kind, const char *const *argv,
		  const int *fds, size_t count, struct error *err)
{
	int pair[2] = { -1, -1 }, ends[2] = { -1, -1 }, given[SPAWN_FDS_MAX];
	char path[PATH_MAX];

	if (system_find(*argv, path, err) < 0)
		return -1;
	run->pid = run->status = -1;
	if (pipe2(ends, O_CLOEXEC) == 0 &&
	    (*fds != PROGRAM_SOCKET ||
	     socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0))
		run->pid = fork();
	if (run->pid == 0) {
		for (size_t i = 0; i < count; i++)
			given[i] = fds[i] == PROGRAM_ERRORS   ? ends[1]
				   : fds[i] == PROGRAM_SOCKET ? pair[1]
							      : fds[i];
		become(run, &kinds[kind], path, argv, given, count);
	}
	run->socket = pair[0];
	run->errors = ends[0];
	fd_close(&pair[1]);
	fd_close(&ends[1]);
	return run->pid < 0 ? error_sys(err, "start %s", path) : 0;
}

void program_read_errors(struct program *run)
{
	uint8_t bytes[64 * KIB];
	ssize_t got = read(run->errors, bytes, sizeof(bytes));
	size_t size = (size_t)MAX(got, 0);
	const char *mark = run->reason_mark;
	const uint8_t *reason = mark ? memmem(bytes, size, mark, strlen(mark)) : NULL;

	if (got <= 0)
		fd_close(&run->errors);
	if (reason) {
		size = MIN(size - (size_t)(reason - bytes), sizeof(run->tail.text) - 1);
		*run->tail.text = '\0';
	}
	stderr_tail_add(&run->tail, (struct slice){ reason ?: bytes, size });
}

static enum wait_result read_output(struct program *run)
{
	uint8_t *room = buffer_size(&run->output) < OUTPUT_MAX
				? buffer_reserve(&run->output, 64 * KIB)
				: NULL;
	ssize_t got = room ? read(run->socket, room, 64 * KIB) : -1;

	if (got > 0)
		buffer_commit(&run->output, (size_t)got);
	else
		fd_close(&run->socket);
	return room ? WAIT_READY : WAIT_OVERFLOWED;
}

enum wait_result program_wait(struct program *run, uint64_t deadline_ms)
{
	while (run->socket >= 0 || run->errors >= 0) {
		struct pollfd fds[] = { { run->errors, POLLIN }, { run->socket, POLLIN } };
		enum wait_result result =
			launcher_wait(fds, COUNT(fds), deadline_ms, run->heeds_stop);

		if (result != WAIT_READY)
			return result;
		if (fds[0].revents)
			program_read_errors(run);
		if (fds[1].revents)
			return read_output(run);
	}
	return WAIT_ENDED;
}

int program_reap(struct program *run, int number)
{
	int status;

	if (run->pid > 0 && run->status < 0 && (!number || kill(run->pid, number) == 0) &&
	    waitpid(run->pid, &status, 0) > 0)
		run->status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
	return run->status;
}

void program_done(struct program *run)
{
	if (!run->pid)
		return;
	program_reap(run, SIGKILL);
	fd_close(&run->socket);
	fd_close(&run->errors);
	buffer_done(&run->output);
}

int program_run(const char *const *argv, int file, int worst_status, bool heeds_stop,
		struct error *err)
{
	AUTO_PROGRAM struct program run = { .heeds_stop = heeds_stop };
	const int fds[] = { -1, PROGRAM_ERRORS, PROGRAM_ERRORS, file };
	uint64_t deadline_ms = now_ms() + RUN_TIMEOUT_MS;
	enum wait_result result;

	if (program_start(&run, PROGRAM_SYSTEM, argv, fds, COUNT(fds), err) < 0)
		return run.pid ? -1 : error_append(err, "; run: sudo apt install e2fsprogs");
	while ((result = program_wait(&run, now_ms() + SECOND_MS)) == WAIT_TIMED_OUT &&
	       now_ms() < deadline_ms)
		if (heeds_stop)
			launcher_still_working("still preparing the workspace");
	fd_close(&run.errors);

	int status = program_reap(&run, result == WAIT_ENDED ? 0 : SIGTERM);

	if (result == WAIT_ENDED && status >= 0 && status <= worst_status)
		return 0;
	return error_set(err, ERR_UNAVAILABLE, "%s %s: %s", *argv,
			 result == WAIT_ENDED ? "failed" : "was stopped",
			 stderr_tail_text(&run.tail));
}
