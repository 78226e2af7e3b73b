/*
 * Hands the job's input and output to the context's bridge, bridge.py, which it starts if need be,
 * and waits for its word. A timeout or a cancel kills only this process, and the bridge, which sees
 * the socket close, then interrupts the kernel.
 */
#include "runner/cells/cell.h"

#include <glob.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/base/embed.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/wire/cells.h"
#include "runner/attached.h"
#include "runner/files/file.h"
#include "runner/jobs/marker.h"
#include "runner/tools/call.h"

#define PYTHON "python3"
#define REQUEST_MAX (64 * KIB)
/* For the records that every cell has. */
#define OUTPUT_MIN 512

/* The bridge's answer starts with one of these. */
enum {
	VERDICT_DONE = '0',
	VERDICT_RAISED = '1',
	VERDICT_REFUSED = '!' /* and why */
};

EMBED(bridge, "runner/cells/bridge.py");

/* On a host that the runner is attached to, another user could have made it. */
static int enter_directory(struct error *err)
{
	const char *path = FORMAT("/tmp/.cordon-cells-%" PRIx64 "-%u", marker_first(), geteuid());
	struct stat status;

	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return error_sys(err, "make %s for the kernel", path);

	AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (dir < 0 || fstat(dir, &status) < 0 || fchdir(dir) < 0)
		return error_sys(err, "enter %s", path);
	if (status.st_uid != geteuid() || (status.st_mode & 077))
		return error_set(err, ERR_DENIED, "%s is open to another user", path);
	return fd_take(&dir);
}

static int connect_to(const struct sockaddr_un *address)
{
	AUTO_FD int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (fd < 0 || connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0)
		return -1;
	return fd_take(&fd);
}

static _Noreturn void exec_bridge(int listener, const char *const *argv)
{
	int script = memfd_create("bridge", MFD_CLOEXEC);
	const int fds[] = { script, -1, -1, listener };
	char request[NAME_MAX];

	if (setsid() < 0 || script < 0 || write_all(script, bridge, EMBEDDED(bridge).size) < 0 ||
	    lseek(script, 0, SEEK_SET) < 0 || process_prepare_child(fds, COUNT(fds)) < 0)
		_exit(1);
	execvp(PYTHON, unconst(argv));

	const char *refusal =
		FORMAT("%ccells need %s, with Jupyter's client and a kernel: %s. Install Python, "
		       "and then `pip install ipykernel`",
		       VERDICT_REFUSED, PYTHON,
		       errno == ENOENT ? "it is missing from the sandbox" : strerror(errno));

	listener = COUNT(fds) - 1;
	unlink(argv[2]);
	fcntl(listener, F_SETFL, O_NONBLOCK);
	for (int job; (job = accept(listener, NULL, NULL)) >= 0; close(job))
		if (read(job, request, sizeof(request)) > 0)
			send(job, refusal, strlen(refusal), MSG_NOSIGNAL);
	_exit(0);
}

/* A socket that nobody listens on tells of a bridge that was killed. */
static int start_bridge(const struct sockaddr_un *address, const char *cwd)
{
	bool has_lost_one = unlink(address->sun_path) == 0;
	/* Other users of a host could read what a kernel publishes on its loopback. */
	const char *argv[] = { PYTHON,
			       "-",
			       address->sun_path,
			       cwd,
			       runner_is_attached ? "ipc" : "tcp",
			       has_lost_one ? "lost" : "new",
			       NULL };
	AUTO_FD int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (listener < 0 ||
	    bind(listener, (const struct sockaddr *)address, sizeof(*address)) < 0 ||
	    listen(listener, SOMAXCONN) < 0)
		return -1;

	AUTO_FD int connection = connect_to(address);
	pid_t pid = connection < 0 ? -1 : fork();

	if (pid == 0)
		exec_bridge(listener, argv);
	if (pid > 0)
		return fd_take(&connection);
	unlink(address->sun_path);
	return -1;
}

/* Each bridge keeps its context's record in a file. */
static int list_contexts(struct error *err)
{
	AUTO_FD int dir = enter_directory(err);
	glob_t found = { 0 };

	if (dir < 0)
		return -1;
	glob("*.about", 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		AUTO_FD int fd = open(found.gl_pathv[i], O_RDONLY | O_NONBLOCK | O_CLOEXEC);

		file_copy(fd, STDOUT_FILENO, 8 * KIB);
	}
	globfree(&found);
	return 0;
}

static int reach_bridge(const char *context, bool must_exist, struct error *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char cwd[PATH_MAX];

	if (!getcwd(cwd, sizeof(cwd)))
		return error_sys(err, "find the working directory");

	AUTO_FD int dir = enter_directory(err);

	if (dir < 0)
		return -1;
	snprintf(address.sun_path, sizeof(address.sun_path), "%s.socket", context);
	if (must_exist && access(address.sun_path, F_OK) < 0)
		_exit(CELL_EXIT_NO_CONTEXT);

	int connection = -1;

	if (flock(dir, LOCK_EX) == 0 && (connection = connect_to(&address)) < 0)
		connection = start_bridge(&address, cwd);
	return connection < 0 ? error_sys(err, "start the kernel") : connection;
}

/* Each spelling would otherwise have a kernel of its own. */
static const char *usual_context(const char *language)
{
	bool is_python = !*language || !strcasecmp(language, "py") ||
			 !strcasecmp(language, "python") || !strcasecmp(language, "python3");

	return is_python ? "python" : language;
}

int cell_run(const struct job_request *job, struct error *err)
{
	const struct tool_call call = { .arguments = job->argv };
	const char *language = call_text(&call, "language"), *context = call_text(&call, "context");
	const int streams[] = { STDIN_FILENO, STDOUT_FILENO };
	const char *action = call_text(&call, "action");
	AUTO_BUFFER struct buffer request = { 0 };
	char verdict[ERROR_MESSAGE_MAX] = "";
	int failed = buffer_printf(&request, "%" PRIu64 " %.16s %.64s", job->max_output, action,
				   language);

	for (size_t i = 0; i < job->env.count; i++)
		failed |= buffer_printf(&request, "%c%s", '\0', job->env.items[i]);
	if (failed || buffer_size(&request) > REQUEST_MAX)
		return error_set(err, ERR_INVALID, "env: a cell's may have 64 KiB");
	if (streq(action, "list"))
		return list_contexts(err);
	if (*context && !text_is_name(context))
		return error_set(err, ERR_INVALID, "context: \"%.100s\" is not " NAME_RULE,
				 context);
	if (*language && !text_is_name(language))
		return error_set(err, ERR_INVALID,
				 "language: \"%.100s\" is not a kernel's name, which is " NAME_RULE,
				 language);
	if (job->max_output < OUTPUT_MIN)
		return error_set(err, ERR_INVALID, "max_output_bytes: a cell needs at least 512");
	if (*job->cwd && path_enter(job->cwd) < 0)
		return error_sys(err, "cwd: %s", job->cwd);

	AUTO_FD int connection = reach_bridge(*context ? context : usual_context(language),
					      *action && !streq(context, usual_context("")), err);

	if (connection < 0)
		return -1;
	if (fds_send(connection, streams, COUNT(streams), buffer_slice(&request)) < 0 ||
	    read(connection, verdict, sizeof(verdict) - 1) <= 0)
		return error_set(err, ERR_UNAVAILABLE,
				 "the kernel was lost, and its variables with it; the next cell "
				 "gets a new one");
	if (*verdict == VERDICT_RAISED)
		_exit(1);
	return *verdict == VERDICT_DONE ? 0 : error_set(err, ERR_INVALID, "%s", verdict + 1);
}
