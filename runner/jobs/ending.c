#include "runner/jobs/ending.h"

#include <signal.h>
#include <sys/wait.h>

#include "common/base/units.h"
#include "runner/confine/processes.h"
#include "runner/confine/space.h"
#include "runner/net/refusals.h"

/* How long a shell may take to exit after the command whose status it passes on. */
#define PASSING_ON_MS SECOND_MS

/* The kernel counts kills for the whole sandbox. So many are attributed to jobs already. */
static uint64_t oom_kills_explained;

static const char *separator(const struct error *note)
{
	return *note->message ? "; " : "";
}

/* Returns a bit for each enum limit_met. */
static uint64_t name_limits(struct limit_hits before, struct limit_hits now, bool failed,
			    struct error *note)
{
	struct error unread = { 0 };
	uint64_t met = (uint64_t)(now.oom_kills > before.oom_kills) << MET_MEMORY |
		       (uint64_t)(now.refused_forks > before.refused_forks) << MET_PIDS;

	if (met >> MET_MEMORY & 1)
		error_append(note, "%sa process was killed at the memory limit (memory: %s)",
			     separator(note), QUANTITY(UNIT_BYTES, usage_limits.memory));
	if (met >> MET_PIDS & 1)
		error_append(note, "%sa process or thread was refused at the limit (pids: %s)",
			     separator(note), QUANTITY(UNIT_COUNT, usage_limits.pids));
	/* Space stays full for later jobs, which need no telling if they succeed. */
	return met | space_name_full(failed ? note : &unread);
}

void ending_note_survival(struct ending *ending, pid_t pid)
{
	uint64_t kills = usage_hits().oom_kills;
	struct process_file status;

	if (kills <= MAX(ending->hits_at_start.oom_kills, ending->kills_survived))
		return;
	/* A victim has the signal pending from just after it is counted until it is reaped. */
	process_read(pid, "status", &status);
	if (strspn(process_field(&status, "State"), "RSDTt") &&
	    !(strtoull(process_field(&status, "ShdPnd"), NULL, 16) >> (SIGKILL - 1) & 1)) {
		ending->kills_survived = kills;
		ending->survived_ms = now_ms();
	}
}

void ending_name_limits(struct limit_hits before, struct error *note)
{
	name_limits(before, usage_hits(), false, note);
}

void ending_decide(const struct ending *ending, struct job_result *result, struct error *note)
{
	struct limit_hits before = ending->hits_at_start, now = usage_hits();
	bool signaled = WIFSIGNALED(ending->wait_status);

	before.oom_kills = MAX(before.oom_kills, oom_kills_explained);

	result->signal = signaled ? (uint64_t)WTERMSIG(ending->wait_status) : 0;
	result->exit_code = signaled ? 0 : (uint64_t)WEXITSTATUS(ending->wait_status);

	/* Anyone can die of SIGKILL or exit as a shell does for it; the kernel's count decides. */
	bool looks_killed = result->signal == SIGKILL || result->exit_code == 128 + SIGKILL;

	if (result->signal == SIGKILL ||
	    (looks_killed && now_ms() >= ending->survived_ms + PASSING_ON_MS))
		before.oom_kills = MAX(before.oom_kills, ending->kills_survived);

	*note->message = '\0';
	if (ending->timed_out) {
		result->status = JOB_TIMED_OUT;
		error_append(note, "the job ran out of time (timeout: %s)",
			     QUANTITY(UNIT_MS, ending->timeout_ms));
	} else if (ending->cancelled) {
		result->status = JOB_CANCELLED;
		error_append(note, "the job was cancelled");
	} else if (looks_killed && now.oom_kills > before.oom_kills) {
		oom_kills_explained = before.oom_kills + 1;
		result->status = JOB_OUT_OF_MEMORY;
	} else if (signaled) {
		result->status = JOB_SIGNALED;
		error_append(note, "the job was ended by signal %d (%s)", (int)result->signal,
			     strsignal((int)result->signal));
	} else {
		result->status = JOB_EXITED;
	}
	/* The filter kills for nothing else. A shell passes the signal on as a status. */
	if (result->signal == SIGSYS || result->exit_code == 128 + SIGSYS)
		error_append(note,
			     "%sa 32-bit program is killed with SIGSYS, since a sandbox runs only "
			     "64-bit ones",
			     separator(note));
	result->limits_met = name_limits(before, now, ending->wait_status != 0, note);
	if (result->output_left_open)
		error_append(note,
			     "%sa process of the job still has its output open; what it writes "
			     "from now on is dropped",
			     separator(note));
	/* After a success too, which may be that of a `tail` at the end of a pipe. */
	refusals_name(ending->refusals_at_start, ending->wait_status != 0, note);
}
