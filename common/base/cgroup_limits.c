#include "common/base/cgroup_limits.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>

bool cgroup_is_v2(void)
{
	struct statfs fs;

	return statfs(CGROUP_ROOT, &fs) == 0 && fs.f_type == CGROUP2_SUPER_MAGIC;
}

int cgroup_of(const char *process, const char *controller, char path[static PATH_MAX])
{
	char table[2 * PATH_MAX];

	if (path_format(path, "%s/cgroup", process) < 0 ||
	    file_read_text(AT_FDCWD, path, table, sizeof(table)) < 0)
		return -1;
	/* Lines are "NUMBER:CONTROLLERS:PATH". */
	for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
		strsep(&line, ":");

		char *controllers = strsep(&line, ":");

		if (!line || !strstr(FORMAT(",%s,", controllers), FORMAT(",%s,", controller)))
			continue;
		if (path_format(path, CGROUP_ROOT "%s%s%s", *controller ? "/" : "", controller,
				streq(line, "/") ? "" : line) < 0)
			return -1;
		/* A container on version 1 sees its cgroup at the top, under the host's name. */
		if (*controller && access(path, F_OK) < 0)
			return path_format(path, CGROUP_ROOT "/%s", controller);
		return 0;
	}
	errno = ENOENT;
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

struct cgroup_limits cgroup_read_limits(struct cgroup_dirs dirs)
{
	struct cgroup_limits found = { .pids = read_number(dirs.pids, "pids.max", 0) };
	struct sysinfo host;

	if (dirs.is_v2) {
		found.memory = read_number(dirs.memory, "memory.max", 0);
		found.swap = read_number(dirs.memory, "memory.swap.max", 0);
		found.millicpus = millicpus(read_number(dirs.cpu, "cpu.max", 0),
					    read_number(dirs.cpu, "cpu.max", 1));
	} else {
		uint64_t both = read_number(dirs.memory, "memory.memsw.limit_in_bytes", 0);

		found.memory = read_number(dirs.memory, "memory.limit_in_bytes", 0);
		found.swap = both == UNLIMITED ? UNLIMITED : both - MIN(both, found.memory);
		found.millicpus = millicpus(read_number(dirs.cpu, "cpu.cfs_quota_us", 0),
					    read_number(dirs.cpu, "cpu.cfs_period_us", 0));
	}
	if (sysinfo(&host) == 0 && host.totalswap == 0)
		found.swap = 0;
	return found;
}
