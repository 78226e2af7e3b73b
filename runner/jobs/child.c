#include "runner/jobs/child.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/base/capabilities.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/wire/codec.h"
#include "common/wire/identity.h"
#include "runner/attached.h"
#include "runner/cells/cell.h"
#include "runner/confine/cpus.h"
#include "runner/confine/delegate.h"
#include "runner/confine/processes.h"
#include "runner/confine/usage.h"
#include "runner/files/file.h"
#include "runner/files/transfer.h"
#include "runner/files/watch.h"
#include "runner/jobs/account.h"
#include "runner/jobs/marker.h"
#include "runner/jobs/pause.h"
#include "runner/jobs/program.h"
#include "runner/jobs/terminal.h"
#include "runner/jobs/trust.h"
#include "runner/net/loopback.h"
#include "runner/tools/call.h"
#include "runner/tools/tools.h"
#include "runner/uplink.h"

#define PRELOAD_MAX (4 * MIB)

/* A child has /proc here until it execs: on some storage drivers, each walk from / is slow. */
#define FD_PROC STREAM_COUNT

/* A spare has these as well. */
#define FD_NULL (FD_PROC + 1)
#define FD_REQUEST (FD_PROC + 2)

#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127

static struct report *reports;
static int null_fd = -1, proc_dir = -1;

static struct {
	pid_t pid; /* 0 if there is none */
	int fds[STREAM_COUNT], request;
} spare;
static bool wants_spare;

/* The environment borrows the texts. */
static int set_variables(struct strings assignments)
{
	for (size_t i = 0; i < assignments.count; i++) {
		char *assignment = unconst(assignments.items[i]);

		if (*assignment == '=' || !strchr(assignment, '=') || putenv(assignment) != 0)
			return -1;
	}
	return 0;
}

int child_renew(struct error *err)
{
	/* Jobs share its flags and its locks with us. */
	fd_close(&null_fd);
	wants_spare = !runner_is_attached;
	if ((null_fd = open("/dev/null", O_RDWR | O_CLOEXEC)) < 0)
		return error_sys(err, "open /dev/null");
	account_make_home();
	if (*uplink_setup.cwd && chdir(uplink_setup.cwd) < 0)
		return error_sys(err, "cwd: user %u cannot enter %s", geteuid(), uplink_setup.cwd);
	return 0;
}

/* On a FUSE storage driver each container has its own cache, and filling it slows a first job. */
static void preload_shell(void)
{
	AUTO_FD int shell = open("/bin/sh", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct stat status;

	if (shell < 0 || fstat(shell, &status) < 0 || !S_ISREG(status.st_mode))
		return;

	size_t size = MIN((size_t)status.st_size, PRELOAD_MAX);
	void *pages = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, shell, 0);

	if (pages != MAP_FAILED)
		munmap(pages, size);
}

/* By a file, since git passes no setting from the environment to the other end of a clone. */
static int trust_mounted_repositories(void)
{
	bool has_mounts = uplink_setup.writable_mounts.count || uplink_setup.read_only_mounts.count;

	return has_mounts ? setenv("GIT_CONFIG_SYSTEM", identity_paths[IDENTITY_GIT], 0) : 0;
}

/* Java would size its heap from the host, and grow past the limit before it collects. */
static int tell_java_of_memory(void)
{
	const char *others = getenv("JAVA_TOOL_OPTIONS");
	AUTO_FREE char *options = NULL;

	if (asprintf(&options, "-XX:MaxRAM=%ju%s%s", (uintmax_t)usage_limits.memory,
		     others ? " " : "", others ?: "") < 0)
		return -1;
	return setenv("JAVA_TOOL_OPTIONS", options, 1);
}

void child_init(bool lacks_memory_cgroup)
{
	struct error err;

	reports = mmap(NULL, RUNNER_CALLS_MAX * sizeof(*reports), PROT_READ | PROT_WRITE,
		       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if ((proc_dir = processes_init()) < 0)
		fatal("open /proc: %m");
	/* Python would hold back its output, which a reader awaits and a kill would lose. */
	if (reports == MAP_FAILED || marker_init(uplink_setup.is_in_gvisor) < 0 ||
	    setenv("PYTHONUNBUFFERED", "1", 0) < 0 || setenv("LANG", "C.UTF-8", 0) < 0 ||
	    trust_mounted_repositories() < 0 ||
	    (lacks_memory_cgroup && tell_java_of_memory() < 0) ||
	    (!runner_is_attached && account_init() < 0) || set_variables(uplink_setup.env) < 0)
		fatal("prepare for jobs: %m");
	if (child_renew(&err) < 0)
		uplink_abandon(&err);
	if (uplink_setup.has_time)
		preload_shell();
}

/*
 * Only a dumpable process may write its own /proc files. With no exec yet, this is a copy of the
 * runner, which no job may read.
 */
static int raise_oom_score(void)
{
	if (prctl(PR_SET_DUMPABLE, 1) < 0 ||
	    file_write_text(FD_PROC, "self/oom_score_adj", "1000") < 0 ||
	    prctl(PR_SET_DUMPABLE, 0) < 0)
		return -1;
	return close(FD_PROC);
}

/* Within the cgroup only, so a job loses time only to the runner that must end it. */
static int yield_to_runner(void)
{
	bool shares_limit = !runner_is_attached && usage_limits.millicpus != UNLIMITED;

	return shares_limit ? setpriority(PRIO_PROCESS, 0, PRIO_MAX - 1) : 0;
}

/* All that does not depend on the request. In a session of its own, a job cannot join the runner's
 * group. */
static int confine(const int *fds, size_t count, bool is_job)
{
	if ((uplink_setup.has_writable_root && capabilities_keep(JOBS_CAPABILITIES) < 0) ||
	    delegate_enter() < 0 || setsid() < 0 || process_prepare_plain_child(fds, count) < 0)
		return -1;
	return is_job ? raise_oom_score() : 0;
}

static int enter(const char *cwd)
{
	char path[PATH_MAX];

	return file_expand_home(cwd, path) < 0 ? -1 : chdir(path);
}

/* Returns the exit status for a job that did not start. */
static int exec_program(const struct job_request *job, struct error *err)
{
	const char *program = job->argv.items[0];

	if (*job->cwd && (job->tool == TOOL_NONE ? enter : path_enter)(job->cwd) < 0) {
		error_sys(err, "cwd: %s", job->cwd);
		return EXIT_REFUSED;
	}

	const char **arguments = program_arguments(job, err);

	if (!arguments)
		return EXIT_REFUSED;
	execvp(arguments[0], unconst(arguments));
	if (errno != ENOENT) {
		error_sys(err, "%.500s", program);
		return EXIT_NOT_EXECUTABLE;
	}
	if (strchr(program, '/') && access(program, F_OK) == 0)
		error_set(err, ERR_NOT_FOUND, "%.500s: its interpreter is missing from the sandbox",
			  program);
	else
		error_set(err, ERR_NOT_FOUND, "%.500s is missing from the sandbox%s", program,
			  strchr(program, ' ') ? "; a command line needs sh -c before it" : "");
	return EXIT_NOT_FOUND;
}

/* Of the variables of an account, the profile, the sandbox and the job, the later win. */
static int prepare_job(const struct job_request *job, struct error *err)
{
	bool has_user = account_applies(job->user, job->user_is_optional);
	/* A cell's own would stay with a kernel that it started. */
	const struct strings own = job->tool == TOOL_RUN_CELL ? (struct strings){ 0 } : job->env;

	if (yield_to_runner() < 0)
		return error_sys(err, "prepare the job");
	/* The runner cannot answer the calls of another user. */
	if (has_user)
		cpus_bind(0);
	account_make_home();
	if (has_user && account_enter(job->user, err) < 0)
		return -1;
	if ((has_user && set_variables(uplink_setup.env) < 0) ||
	    trust_set_dummies(job->secret_names) < 0 || set_variables(job->sandbox_env) < 0 ||
	    set_variables(own) < 0 || (job->terminal.rows && terminal_choose_name() < 0))
		return error_sys(err, "prepare the job");
	if (*job->authority && !job->port)
		trust_authority(job->authority);
	return 0;
}

/* Returns 0 after a built-in tool that succeeded. */
static int run_job(const struct job_request *job, struct error *err)
{
	if (prepare_job(job, err) < 0)
		return EXIT_REFUSED;
	if (job->tool == TOOL_RUN_CELL)
		return cell_run(job, err) < 0 ? EXIT_REFUSED : 0;
	if (job->watch)
		return watch_run(job->cwd, job->watch == WATCH_TREE, err) < 0 ? EXIT_REFUSED : 0;
	if (tool_is_built_in(job->tool) || job->port) {
		int result = job->port ? loopback_forward(job->port, err) : tools_run(job, err);

		return result < 0 ? EXIT_REFUSED : 0;
	}
	/* A model reads one text, in the order in which it was written. */
	if (job->tool != TOOL_NONE || job->merges_stderr)
		dup2(STDOUT_FILENO, STDERR_FILENO);
	return exec_program(job, err);
}

/* `confined` is what confine() gave. */
static _Noreturn void run_child(int confined, uint64_t marker, const struct msg *request)
{
	struct report *report = &reports[request->id];
	bool is_job = request->type == MSG_RUN_JOB;
	struct error err;
	int status = EXIT_REFUSED;

	file_input_is_whole = &report->input_is_whole;
	if (confined < 0 || marker_set(marker) < 0 ||
	    (is_job && request->job.terminal.rows && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0))
		error_sys(&err, "confine the job");
	else if (is_job)
		status = run_job(&request->job, &err);
	else if (transfer_run(&request->file, &err) == 0)
		status = 0;
	if (status == 0)
		_exit(0);

	memcpy(report->message, err.message, sizeof(err.message));
	report->code = (uint8_t)err.code;
	report->failed = true;
	_exit(status);
}

/* With no request, all are used. */
static bool uses_stream(const struct msg *request, int stream)
{
	if (!request)
		return true;
	if (request->type == MSG_RUN_JOB)
		return stream == STREAM_STDIN
			       ? request->job.has_input
			       : stream == STREAM_STDOUT || request->job.tool == TOOL_NONE;
	return stream == (file_op_takes_input(request->file.op) ? STREAM_STDIN : STREAM_STDOUT) ||
	       (stream == STREAM_STDOUT && request->file.op == FILE_PAUSE);
}

static int make_pipes(const struct msg *request, int *ours, int *theirs)
{
	for (int stream = 0; stream < STREAM_COUNT; stream++) {
		int ends[2];

		if (!uses_stream(request, stream))
			continue;
		if (pipe2(ends, O_CLOEXEC) < 0)
			return -1;
		ours[stream] = ends[stream == STREAM_STDIN];
		theirs[stream] = ends[stream != STREAM_STDIN];
		if (fcntl(ours[stream], F_SETFL, O_NONBLOCK) < 0)
			return -1;
	}
	return 0;
}

/* It gets its marker and then the request. */
static _Noreturn void run_spare(const int *fds)
{
	static struct channel runner;
	struct error gone;
	struct msg request;
	uint64_t marker;
	int received = 0;

	if (confine(fds, FD_REQUEST + 1, true) < 0 ||
	    read_full(FD_REQUEST, &marker, sizeof(marker)) != sizeof(marker))
		_exit(0);
	channel_init(&runner, FD_REQUEST, -1, 0);
	while (!received)
		if (channel_fill(&runner, &gone) < 0 ||
		    (received = channel_receive(&runner, &request, &gone)) < 0)
			_exit(0);
	for (int stream = 0; stream < STREAM_COUNT; stream++)
		if (!uses_stream(&request, stream))
			dup2(FD_NULL, stream);
	run_child(close(FD_NULL) | close(FD_REQUEST), marker, &request);
}

static void forget_spare(void)
{
	for (int stream = 0; stream < STREAM_COUNT; stream++)
		fd_close(&spare.fds[stream]);
	fd_close(&spare.request);
	spare.pid = 0;
}

void child_make_spare(void)
{
	int theirs[] = { -1, -1, -1, proc_dir, null_fd, -1 }, ends[2];

	if (!wants_spare ||
	    waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0)
		return;
	wants_spare = false;
	usage_pause();
	if (pipe2(ends, O_CLOEXEC) < 0)
		return;
	theirs[FD_REQUEST] = ends[0];
	spare.request = ends[1];
	memset(spare.fds, -1, sizeof(spare.fds));
	spare.pid = make_pipes(NULL, spare.fds, theirs) < 0 ||
				    fcntl(spare.request, F_SETFL, O_NONBLOCK) < 0
			    ? -1
			    : fork();
	if (spare.pid == 0)
		run_spare(theirs);
	for (int stream = 0; stream < STREAM_COUNT; stream++)
		fd_close(&theirs[stream]);
	close(ends[0]);
	if (spare.pid < 0)
		forget_spare();
}

/* No job is there to stop it, so this wait is short; and no job will find it. */
void child_end_spare(void)
{
	if (!spare.pid)
		return;
	kill(spare.pid, SIGKILL);
	waitpid(spare.pid, NULL, 0);
	forget_spare();
}

void child_note_reaped(pid_t pid)
{
	if (pid == spare.pid)
		forget_spare();
}

/* A request that its pipe cannot take at once goes by a fork. */
static bool take_spare(struct child *child, uint64_t marker, const struct msg *request)
{
	AUTO_BUFFER struct buffer sent = { 0 };
	struct error too_large;

	if (!spare.pid || request->type != MSG_RUN_JOB || child->has_terminal ||
	    buffer_append(&sent, &marker, sizeof(marker)) < 0 ||
	    msg_encode(request, &sent, &too_large) < 0 ||
	    write_all(spare.request, buffer_bytes(&sent), buffer_size(&sent)) < 0)
		return false;
	child->pid = spare.pid;
	for (int stream = 0; stream < STREAM_COUNT; stream++)
		if (uses_stream(request, stream))
			child->fds[stream] = fd_take(&spare.fds[stream]);
	forget_spare();
	return true;
}

int child_start(struct child *child, const struct msg *request, struct error *err)
{
	int theirs[] = { null_fd, null_fd, null_fd, [FD_PROC] = proc_dir };
	bool is_cell = request->type == MSG_RUN_JOB && request->job.tool == TOOL_RUN_CELL;
	uint64_t starter = request->type == MSG_RUN_JOB ? request->job.starter : 0;
	uint64_t marker = marker_next(starter);

	*child = (struct child){
		/* A cell is killed by its pid alone, so a kernel that it started lives on. */
		.marker = is_cell ? marker_next(starter) : marker,
		.fds = { -1, -1, -1 },
		.terminal = -1,
		.has_terminal = request->type == MSG_RUN_JOB && request->job.terminal.rows,
		.report = &reports[request->id]
	};
	child->report->failed = child->report->input_is_whole = false;
	wants_spare = !runner_is_attached && request->type == MSG_RUN_JOB && !request->job.is_last;
	if (take_spare(child, marker, request))
		return 0;
	child_end_spare();

	int opened = child->has_terminal ? terminal_open(request->job.terminal, child->fds)
					 : make_pipes(request, child->fds, theirs);

	if (child->has_terminal)
		child->terminal = theirs[0] = theirs[1] = theirs[2] = opened;

	/* Not vfork or posix_spawn: both wait for the exec, and another job can stop the child. */
	pid_t pid = opened < 0 ? -1 : fork();

	if (pid == 0 && (request->type == MSG_RUN_JOB || !file_op_pauses(request->file.op)))
		pause_await_end();
	if (pid == 0)
		run_child(confine(theirs, FD_PROC + 1, request->type == MSG_RUN_JOB), marker,
			  request);
	for (int stream = 0; stream < STREAM_COUNT; stream++) {
		if (theirs[stream] != null_fd && !child->has_terminal)
			fd_close(&theirs[stream]);
		if (pid < 0)
			fd_close(&child->fds[stream]);
	}
	if (pid < 0) {
		fd_close(&child->terminal);
		return error_sys(err, "%s in the sandbox",
				 opened < 0 && child->has_terminal ? "open a terminal"
								   : "start a process");
	}
	child->pid = pid;
	return 0;
}

bool child_failed(const struct child *child, struct error *err)
{
	if (!child->report->failed)
		return false;

	uint8_t code = child->report->code;

	error_set(err, ERR_UNAVAILABLE, "%.*s", ERROR_MESSAGE_MAX - 1, child->report->message);
	if (code < ERR_COUNT && code != ERR_UNAUTHENTICATED && code != ERR_OVER_QUOTA)
		err->code = (enum error_code)code;
	return true;
}
