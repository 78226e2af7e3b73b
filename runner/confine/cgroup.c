#include "runner/confine/cgroup.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include "common/base/cgroup_limits.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

/* The pod's pause process, the sidecar and the relay count against the same user's limit. */
#define PIDS_BESIDE 3

/* Held open, since on some storage drivers each walk from / is slow. */
static int root = -1;
static int oom_counter = -1, fork_counter = -1, pids_now = -1, pids_peak = -1;
static uint64_t expected_pids = UNLIMITED;

/* -1 unless this is a cgroup and we are in it: another cgroup's limits prove nothing. */
static int open_own(const char *path)
{
	AUTO_FD int dir = openat(root, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct statfs fs;
	char members[256];

	if (dir < 0 || fstatfs(dir, &fs) < 0 ||
	    (fs.f_type != CGROUP_SUPER_MAGIC && fs.f_type != CGROUP2_SUPER_MAGIC) ||
	    file_read_text(dir, "cgroup.procs", members, sizeof(members)) < 0)
		return -1;
	for (char *rest = members, *line; (line = strsep(&rest, "\n"));)
		if (strtol(line, NULL, 10) == getpid())
			return fd_take(&dir);
	return -1;
}

void cgroup_inspect(struct attestation *found)
{
	if (root < 0)
		root = open(CGROUP_ROOT, O_PATH | O_DIRECTORY | O_CLOEXEC);

	AUTO_FD int unified = open_own(".");
	AUTO_FD int memory = unified < 0 ? open_own("memory") : -1;
	AUTO_FD int cpu = unified < 0 ? open_own("cpu") : -1;
	AUTO_FD int pids = unified < 0 ? open_own("pids") : -1;
	struct cgroup_dirs dirs = unified < 0
					  ? (struct cgroup_dirs){ memory, cpu, pids, false }
					  : (struct cgroup_dirs){ unified, unified, unified, true };
	struct cgroup_limits limits = cgroup_read_limits(dirs);

	found->limits.memory = limits.memory;
	found->limits.millicpus = limits.millicpus;
	found->limits.pids = limits.pids;
	found->swap = limits.swap;
	fd_close(&oom_counter);
	fd_close(&fork_counter);
	oom_counter = openat(dirs.memory, dirs.is_v2 ? "memory.events" : "memory.oom_control",
			     O_RDONLY | O_CLOEXEC);
	fork_counter = openat(dirs.pids, "pids.events", O_RDONLY | O_CLOEXEC);
}

static uint64_t read_counter(int fd, const char *label)
{
	char text[512];
	ssize_t size = fd < 0 ? -1 : pread(fd, text, sizeof(text) - 1, 0);

	text[MAX(size, 0)] = '\0';
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		const char *value = after_prefix(line, label);

		if (value)
			return strtoull(value, NULL, 10);
	}
	return 0;
}

void cgroup_expect_pids(uint64_t limit)
{
	AUTO_FD int unified = open_own(".");
	AUTO_FD int pids = unified < 0 ? open_own("pids") : fd_take(&unified);

	expected_pids = limit - PIDS_BESIDE;
	pids_now = openat(pids, "pids.current", O_RDONLY | O_CLOEXEC);
	pids_peak = openat(pids, "pids.peak", O_RDONLY | O_CLOEXEC);
}

static uint64_t count_times_full(void)
{
	static uint64_t count;

	count += read_counter(count ? pids_now : pids_peak, "") >= expected_pids;
	return count;
}

struct limit_hits cgroup_hits(void)
{
	struct limit_hits hits = usage_hits();

	hits.oom_kills += read_counter(oom_counter, "oom_kill ");
	hits.refused_forks += read_counter(fork_counter, "max ") + count_times_full();
	return hits;
}
