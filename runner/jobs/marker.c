#include "runner/jobs/marker.h"

#include <signal.h>
#include <sys/random.h>
#include <sys/resource.h>

#include "common/wire/message.h"
#include "runner/confine/processes.h"
#include "runner/confine/syscalls.h"

/* One call gives up after this many scans, so that the runner's other work goes on. */
#define SCANS_MAX 32
#define ANY_REVOKED 0 /* in place of a marker */

static __rlimit_resource_t resource = RLIMIT_LOCKS;
static uint64_t first_marker, last_marker;

/* A marker's remainder is its starter. For each, the last marker that is revoked. */
static uint64_t revoked_up_to[STARTERS_MAX];
static bool may_have_revoked;

int marker_init(bool is_in_gvisor)
{
	uint64_t random;

	/* Attached runners can share a pid namespace, and must never kill each other's jobs. */
	if (getrandom(&random, sizeof(random), 0) < 0)
		return -1;
	last_marker = UINT64_C(1) << 32 | random >> 2;
	first_marker = last_marker + 1;
	resource = is_in_gvisor ? RLIMIT_RSS : RLIMIT_LOCKS;
	return 0;
}

uint64_t marker_first(void)
{
	return first_marker;
}

uint64_t marker_next(uint64_t starter)
{
	last_marker += STARTERS_MAX - last_marker % STARTERS_MAX + starter;
	return last_marker;
}

int marker_set(uint64_t marker)
{
	if (setrlimit(resource, &(struct rlimit){ marker, marker }) < 0)
		return -1;
	return syscalls_add(resource == RLIMIT_RSS ? &gvisor_marker_program : &marker_program);
}

uint64_t marker_of(pid_t pid)
{
	struct rlimit limit;

	return prlimit(pid, resource, NULL, &limit) == 0 ? limit.rlim_max : 0;
}

static bool is_revoked(uint64_t marker)
{
	return marker >= first_marker && marker <= revoked_up_to[marker % STARTERS_MAX];
}

bool marker_any(uint64_t marker, bool (*holds)(pid_t pid))
{
	for (pid_t pid = processes_first(); pid > 0; pid = processes_next())
		if (marker_of(pid) == marker && holds(pid))
			return true;
	return false;
}

/*
 * Nothing is reaped in here. Every live process of the job has an ancestor, or is one, that is the
 * runner's child, and that one stays visible as a zombie. So a process cannot hide by forking and
 * exiting ahead of the scan, and one that tries runs out of pids.
 */
bool marker_kill(uint64_t marker)
{
	size_t found = 0;

	for (int scans = 0; scans < SCANS_MAX; scans++) {
		size_t before = found;
		pid_t pid;

		for (found = 0, pid = processes_first(); pid > 0; pid = processes_next())
			if (marker == ANY_REVOKED ? is_revoked(marker_of(pid))
						  : marker_of(pid) == marker) {
				kill(pid, SIGKILL);
				found++;
			}
		/* A scan that failed has proved nothing. */
		found += pid < 0;
		if (found <= before)
			break;
	}
	return found > 0;
}

void marker_revoke(uint64_t starter)
{
	revoked_up_to[starter] = last_marker;
	/* Before marker_init() there is no job, and no way to scan. */
	may_have_revoked = last_marker != 0;
}

bool marker_kill_revoked(void)
{
	may_have_revoked = may_have_revoked && marker_kill(ANY_REVOKED);
	return may_have_revoked;
}
