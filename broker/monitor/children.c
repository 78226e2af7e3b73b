#include "broker/monitor/children.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "broker/monitor/monitor.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/journal.h"

#define ARGS_MAX 8
#define LOG_MAX (64 * KIB)

/* A little longer than the supervisor gives its clients to read their last answers. */
#define LEAVING_TIMEOUT_MS (6 * SECOND_MS)

/* For a long answer, such as a model's, that a proxy is relaying. */
#define RETIRED_TIMEOUT_MS (15 * MINUTE_MS)

/* One that a kill does not end is stuck in the kernel, and will run no more code. */
#define KILL_TIMEOUT_MS (5 * SECOND_MS)

static const char *const names[PROGRAM_LAUNCHER] = {
	[PROGRAM_SETUP] = "cordon-setup", [PROGRAM_CORE] = "cordon-core",
	[PROGRAM_STORE] = "cordon-store", [PROGRAM_SUPERVISOR] = "cordon-supervisor",
	[PROGRAM_PROXY] = "cordon-proxy",
};

static int executables[PROGRAM_COUNT];
static LIST_HEAD(, child) children;

static const char *name_of(size_t program)
{
	if (program == PROGRAM_INSTALLED_SETUP)
		return names[PROGRAM_SETUP];
	return program < PROGRAM_LAUNCHER ? names[program]
					  : backends[program - PROGRAM_LAUNCHER].launcher;
}

int children_init(struct error *err)
{
	char path[PATH_MAX];

	for (size_t i = 0; i < PROGRAM_COUNT; i++) {
		if (process_sibling(name_of(i), path, err) < 0)
			return -1;
		if ((executables[i] = open(path, O_PATH | O_CLOEXEC)) < 0)
			return error_sys(err, "open %s", path);
	}
	return 0;
}

static void on_log(evutil_socket_t fd, short what UNUSED, void *context)
{
	struct child *child = context;
	char text[2048];
	ssize_t size;

	while (child->logged < LOG_MAX && (size = read(fd, text, sizeof(text) - 1)) != 0) {
		if (size < 0)
			return;
		child->logged += (size_t)size;
		text[size] = '\0';
		for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
			if (*line)
				log_line("%s: %s", after_prefix(names[child->kind], "cordon-"),
					 after_prefix(line, "cordon: ") ?: line);
	}
	event_del(child->log);
}

static void close_log(struct child *child)
{
	if (!child->log)
		return;

	AUTO_FD int fd = event_get_fd(child->log);

	on_log(fd, 0, child);
	event_free(child->log);
	child->log = NULL;
}

/* Returns the end to write to. */
static int open_log(struct child *child, struct error *err)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return error_sys(err, "make a pipe");
	if ((child->log = event_watch(ends[0], on_log, child)))
		return ends[1];
	close(ends[0]);
	close(ends[1]);
	return error_no_memory(err);
}

static void forget(struct child *child)
{
	LIST_REMOVE(child, entry);
	close_log(child);
	event_free(child->deadline);
	*child = (struct child){ .on_exit = child->on_exit };
}

static void on_deadline(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
	struct child *child = context;

	if (child->was_killed) {
		forget(child);
		child->on_exit(child, SIGKILL);
		return;
	}
	kill(child->pid, SIGKILL);
	child->was_killed = true;
	timer_set(child->deadline, KILL_TIMEOUT_MS);
}

void child_limit(struct child *child, uint64_t timeout_ms)
{
	if (!child->pid || child->was_killed || now_ms() + timeout_ms >= child->deadline_ms)
		return;
	child->deadline_ms = now_ms() + timeout_ms;
	timer_set(child->deadline, timeout_ms);
}

size_t children_count(unsigned kinds)
{
	const struct child *child;
	size_t count = 0;

	LIST_FOREACH(child, &children, entry)
		count += kinds >> child->kind & 1;
	return count;
}

void children_dismiss(unsigned kinds)
{
	struct child *child;

	LIST_FOREACH(child, &children, entry)
		if (kinds >> child->kind & 1)
			child_limit(child, LEAVING_TIMEOUT_MS);
}

void children_retire_proxies(void)
{
	struct child *child;

	LIST_FOREACH(child, &children, entry)
		if (child->kind == PROGRAM_PROXY && child->pid > 0) {
			kill(child->pid, SIGNAL_RETIRE);
			child_limit(child, RETIRED_TIMEOUT_MS);
		}
}

int child_adopt(struct child *child, pid_t pid, struct error *err)
{
	if (!(child->deadline = evtimer_new(loop, on_deadline, child)))
		return error_no_memory(err);
	child->pid = pid;
	child->kind = PROGRAM_LAUNCHER;
	child->deadline_ms = UNLIMITED;
	LIST_INSERT_HEAD(&children, child, entry);
	return 0;
}

int child_start(struct child *child, enum program program, const char *const *args, int *fds,
		size_t count, struct error *err)
{
	const char *argv[ARGS_MAX] = { name_of(program) };
	/* Only these act for the server's owner. The rest distrust all, and learn nothing. */
	bool gets_environment = program == PROGRAM_SETUP || program >= PROGRAM_LAUNCHER;
	char path[PATH_MAX];

	for (size_t i = 0; args[i]; i++)
		argv[1 + i] = args[i];
	if (program < PROGRAM_COUNT)
		path_format(path, "/proc/%d/fd/%d", getpid(), executables[program]);
	else if (process_sibling(*argv, path, err) < 0)
		return -1;
	if (child_adopt(child, 0, err) < 0)
		return -1;
	child->kind = program < PROGRAM_COUNT ? MIN(program, PROGRAM_LAUNCHER) : PROGRAM_SETUP;

	AUTO_FD int log = fds[STDERR_FILENO] == CHILD_LOG ? open_log(child, err) : -1;

	if ((fds[STDERR_FILENO] == CHILD_LOG && (fds[STDERR_FILENO] = log) < 0) ||
	    (child->pid = process_spawn(path, argv,
					gets_environment ? (const char *const *)environ
							 : (const char *[]){ NULL },
					fds, count, err)) < 0) {
		forget(child);
		return -1;
	}
	return 0;
}

void children_reap(void)
{
	struct child *child;
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
		LIST_FOREACH(child, &children, entry)
			if (child->pid == pid) {
				forget(child);
				child->on_exit(child, status);
				break;
			}
}

static void on_task_exit(struct child *child, int status)
{
	struct task *task = (struct task *)child;
	AUTO_FD int output = task->output;
	struct error failure = { .code = ERR_UNAVAILABLE };

	if (status && pread(output, failure.message, sizeof(failure.message) - 1, 0) <= 0)
		error_append(&failure, "it did not finish");
	task->on_done(task, status ? &failure : NULL);
}

int task_start(struct task *task, enum program program, const char *const *args, int input,
	       uint64_t timeout_ms, struct error *err)
{
	AUTO_FD int output = journal_new(NULL, 0, err);

	task->child.on_exit = on_task_exit;
	if (output < 0 || child_start(&task->child, program, args,
				      (int[]){ input, output, STDERR_FILENO }, 3, err) < 0)
		return -1;
	task->output = fd_take(&output);
	task->core_number = server.core_restarts;
	child_limit(&task->child, timeout_ms);
	return 0;
}

void task_answer(const struct task *task, struct msg answer)
{
	if (task->core_number == server.core_restarts)
		monitor_answer(task->request_id, answer);
}
