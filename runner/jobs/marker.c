#include "runner/jobs/marker.h"

#include <signal.h>
#include <sys/random.h>
#include <sys/resource.h>

#include "runner/confine/processes.h"
#include "runner/confine/syscalls.h"
#include "runner/uplink.h"

/* One call gives up after this many scans, so that the runner's other work goes on. */
#define SCANS_MAX 32

static __rlimit_resource_t resource = RLIMIT_LOCKS;
static uint64_t first_marker, last_marker;

/* A marker's remainder is its starter. For each, the last marker that is revoked. */
static uint64_t revoked_up_to[STARTERS_MAX];
static bool may_have_revoked;

int marker_init(void)
{
	uint64_t random;

	/* Attached runners can share a pid namespace, and must never kill each other's jobs. */
	if (getrandom(&random, sizeof(random), 0) < 0)
		return -1;
	last_marker = UINT64_C(1) << 32 | random >> 2;
	first_marker = last_marker + 1;
	resource = uplink_setup.is_in_gvisor ? RLIMIT_RSS : RLIMIT_LOCKS;
	return 0;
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

static size_t scan_and_kill(uint64_t first, uint64_t last, bool only_revoked)
{
	size_t found = 0;
	pid_t pid;

	for (pid = processes_first(); pid > 0; pid = processes_next()) {
		uint64_t marker = marker_of(pid);

		if (marker >= first && marker <= last &&
		    (!only_revoked || marker <= revoked_up_to[marker % STARTERS_MAX])) {
			kill(pid, SIGKILL);
			found++;
		}
	}
	/* A scan that failed has proved nothing. */
	return found + (pid < 0);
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
static bool kill_range(uint64_t first, uint64_t last, bool only_revoked)
{
	size_t before = 0, found = scan_and_kill(first, last, only_revoked);

	for (int scans = 1; found > before && scans < SCANS_MAX; scans++) {
		before = found;
		found = scan_and_kill(first, last, only_revoked);
	}
	return found > 0;
}

bool marker_kill(uint64_t marker)
{
	return kill_range(marker, marker, false);
}

void marker_revoke(uint64_t starter)
{
	revoked_up_to[starter] = last_marker;
	may_have_revoked = true;
}

bool marker_kill_revoked(void)
{
	may_have_revoked = may_have_revoked && kill_range(first_marker, last_marker, true);
	return may_have_revoked;
}

bool marker_kill_all(void)
{
	return first_marker && kill_range(first_marker, last_marker, false);
}
