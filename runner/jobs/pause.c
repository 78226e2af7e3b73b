#include "runner/jobs/pause.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>

#include "common/base/io.h"
#include "runner/confine/processes.h"

#define STOPPED_MAX (1 << 20)
#define TIMEOUT_MS (30 * SECOND_MS)

/* The child writes it, so that the runner can undo its work however it ends. It is untrusted. */
static struct stopped {
	size_t count;
	pid_t pids[STOPPED_MAX];
} * stopped;

/* Nothing is written to it. */
static int gate[2] = { -1, -1 };

bool pause_is_on(void)
{
	return stopped;
}

int pause_begin(struct error *err)
{
	if (stopped)
		return error_set(err, ERR_CONFLICT, "another snapshot is being taken");

	void *memory = mmap(NULL, sizeof(*stopped), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		return error_sys(err, "pause the jobs");
	stopped = memory;
	if (pipe2(gate, O_CLOEXEC) == 0)
		return 0;
	error_sys(err, "pause the jobs");
	pause_end();
	return -1;
}

void pause_end(void)
{
	size_t count = stopped->count;

	for (size_t i = MIN(count, STOPPED_MAX); i--;)
		kill(stopped->pids[i], SIGCONT);
	munmap(stopped, sizeof(*stopped));
	stopped = NULL;
	fd_close(&gate[0]);
	fd_close(&gate[1]);
}

void pause_await_end(void)
{
	fd_close(&gate[1]);
	if (stopped)
		read_full(gate[0], &(char){ 0 }, 1);
}

/* A thread that is in a write stops only after it. */
static bool is_still(pid_t pid)
{
	DIR *threads = opendir(FORMAT("/proc/%d/task", pid));
	struct process_file status;
	bool has_running = !threads && errno != ENOENT && errno != ESRCH;

	for (const struct dirent *entry; threads && !has_running && (entry = readdir(threads));) {
		if (*entry->d_name == '.')
			continue;
		process_read(pid, FORMAT("task/%s/status", entry->d_name), &status);
		has_running = !strchr("TtZX", *process_field(&status, "State"));
	}
	if (threads)
		closedir(threads);
	return !has_running;
}

static pid_t parent_of(pid_t pid)
{
	struct process_file status;

	process_read(pid, "status", &status);
	return (pid_t)strtol(process_field(&status, "PPid"), NULL, 10);
}

static void note(pid_t pid)
{
	for (size_t i = 0; i < stopped->count; i++)
		if (stopped->pids[i] == pid)
			return;
	if (stopped->count < STOPPED_MAX)
		stopped->pids[stopped->count++] = pid;
}

/*
 * Returns one that still runs, or 0. The runner has no parent here, and nor has what an engine or a
 * cluster has started beside it. Those are left alone.
 */
static pid_t stop_next_generation(void)
{
	pid_t running = 0, pid;

	for (pid = processes_first(); pid > 0; pid = processes_next()) {
		pid_t parent = parent_of(pid);

		if (!parent || pid == getpid() || kill(pid, 0) < 0 || is_still(pid))
			continue;
		running = pid;
		if (!parent_of(parent) || is_still(parent)) {
			note(pid);
			kill(pid, SIGSTOP);
		}
	}
	return pid < 0 ? pid : running;
}

int pause_stop_others(struct error *err)
{
	uint64_t deadline_ms = now_ms() + TIMEOUT_MS;

	if (processes_init() < 0)
		return error_sys(err, "open /proc");
	/* Twice, since one may have forked behind the first scan just before it stopped. */
	for (int clean_scans = 0; clean_scans < 2;) {
		pid_t running = stop_next_generation();

		clean_scans = running ? 0 : clean_scans + 1;
		if (running && now_ms() > deadline_ms)
			return error_set(err, ERR_CONFLICT, "process %d does not stay paused",
					 running);
		if (running)
			poll(NULL, 0, 1);
	}
	return 0;
}
