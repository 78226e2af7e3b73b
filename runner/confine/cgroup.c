#include "runner/confine/cgroup.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>

#define CGROUP_ROOT "/sys/fs/cgroup"

static int oom_counter = -1, fork_counter = -1;

/* -1 unless this is a cgroup and we are in it: another cgroup's limits prove nothing. */
static int open_own(const char *path)
{
	AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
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

/* "max", "-1", a huge number and a missing file all mean no limit. */
static uint64_t read_number(int dir, const char *name, unsigned word)
{
	char text[64], *rest = text, *at = NULL;

	if (file_read_text(dir, name, text, sizeof(text)) < 0)
		return UNLIMITED;
	for (unsigned i = 0; i <= word; i++)
		at = strsep(&rest, " ");
	if (!at || *at < '0' || *at > '9')
		return UNLIMITED;

	uint64_t value = strtoull(at, NULL, 10);

	return MIN(value, UNLIMITED);
}

static uint64_t millicpus(uint64_t quota_us, uint64_t period_us)
{
	if (quota_us > UNLIMITED / 1000 || period_us == 0 || period_us == UNLIMITED)
		return UNLIMITED;
	return quota_us * 1000 / period_us;
}

static void inspect_v2(int dir, struct attestation *found)
{
	found->limits.memory = read_number(dir, "memory.max", 0);
	found->swap = read_number(dir, "memory.swap.max", 0);
	found->limits.millicpus =
		millicpus(read_number(dir, "cpu.max", 0), read_number(dir, "cpu.max", 1));
	found->limits.pids = read_number(dir, "pids.max", 0);
	oom_counter = openat(dir, "memory.events", O_RDONLY | O_CLOEXEC);
	fork_counter = openat(dir, "pids.events", O_RDONLY | O_CLOEXEC);
}

static void inspect_v1(struct attestation *found)
{
	AUTO_FD int memory = open_own(CGROUP_ROOT "/memory");
	AUTO_FD int cpu = open_own(CGROUP_ROOT "/cpu");
	AUTO_FD int pids = open_own(CGROUP_ROOT "/pids");
	uint64_t with_swap = read_number(memory, "memory.memsw.limit_in_bytes", 0);

	found->limits.memory = read_number(memory, "memory.limit_in_bytes", 0);
	found->swap = with_swap == UNLIMITED ? UNLIMITED
					     : with_swap - MIN(with_swap, found->limits.memory);
	found->limits.millicpus = millicpus(read_number(cpu, "cpu.cfs_quota_us", 0),
					    read_number(cpu, "cpu.cfs_period_us", 0));
	found->limits.pids = read_number(pids, "pids.max", 0);
	oom_counter = openat(memory, "memory.oom_control", O_RDONLY | O_CLOEXEC);
	fork_counter = openat(pids, "pids.events", O_RDONLY | O_CLOEXEC);
}

void cgroup_inspect(struct attestation *found)
{
	AUTO_FD int unified = open_own(CGROUP_ROOT);
	struct sysinfo host;

	if (unified >= 0)
		inspect_v2(unified, found);
	else
		inspect_v1(found);
	if (sysinfo(&host) == 0 && host.totalswap == 0)
		found->swap = 0;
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

struct limit_hits cgroup_hits(void)
{
	return (struct limit_hits){ read_counter(oom_counter, "oom_kill "),
				    read_counter(fork_counter, "max ") };
}
