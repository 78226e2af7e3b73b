#include "runner/jobs/marker.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdalign.h>
#include <sys/resource.h>

#include "runner/confine/syscalls.h"

/* One call gives up after this many scans, so that the runner's other work goes on. */
#define SCANS_MAX 32

static int proc_dir = -1;
static uint64_t last_marker = UINT64_C(1) << 32;

void marker_init(int proc)
{
	proc_dir = proc;
}

uint64_t marker_next(void)
{
	return ++last_marker;
}

int marker_wear(uint64_t marker)
{
	if (setrlimit(RLIMIT_LOCKS, &(struct rlimit){ marker, marker }) < 0)
		return -1;
	return syscalls_freeze_marker();
}

uint64_t marker_of(pid_t pid)
{
	struct rlimit limit;

	return prlimit(pid, RLIMIT_LOCKS, NULL, &limit) == 0 ? limit.rlim_max : 0;
}

static size_t scan_and_kill(uint64_t marker)
{
	static alignas(struct dirent64) char entries[16 * KIB];
	size_t found = 0;
	ssize_t size;

	lseek(proc_dir, 0, SEEK_SET);
	while ((size = getdents64(proc_dir, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; at < size;) {
			const struct dirent64 *entry = (const void *)(entries + at);
			pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

			if (pid > 0 && marker_of(pid) == marker) {
				kill(pid, SIGKILL);
				found++;
			}
			at += entry->d_reclen;
		}
	}
	/* A scan that failed has proved nothing. */
	return found + (size < 0);
}

/*
 * Nothing is reaped in here. Every live process of the job has an ancestor, or is one, that is the
 * runner's child, and that one stays visible as a zombie. So a process cannot hide by forking and
 * exiting ahead of the scan, and one that tries runs out of pids.
 */
bool marker_kill(uint64_t marker)
{
	size_t before = 0, found = scan_and_kill(marker);

	for (int scans = 1; found > before && scans < SCANS_MAX; scans++) {
		before = found;
		found = scan_and_kill(marker);
	}
	return found > 0;
}
