#include "broker/launch/local/cgroup.h"

#include <fts.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "broker/launch/launcher.h"

#define CPU_PERIOD_US UINT64_C(100000)

/* Returns an open directory, or -1. */
static int add_directory(struct cgroup *cgroup, const char *parent, const char *inside,
			 const struct launch *launch)
{
	char *path = cgroup->dirs[cgroup->count].host;

	if (path_format(path, "%s/%s", parent, LAUNCH_NAME(launch)) < 0 || mkdir(path, 0755) < 0) {
		if (errno == EACCES && !cgroup->is_v2)
			return error_set(&cgroup->trouble, ERR_UNAVAILABLE,
					 "it has cgroup v1, where only root can set limits");
		return error_sys(&cgroup->trouble, "make a cgroup in %s", parent);
	}
	cgroup->dirs[cgroup->count++].inside = inside;
	return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int add_controller(struct cgroup *cgroup, const char *inside, const struct launch *launch)
{
	const char *controller = strrchr(inside, '/') + 1;
	char parent[PATH_MAX];

	if (cgroup_of("/proc/self", controller, parent) < 0)
		return error_sys(&cgroup->trouble, "find the %s cgroup", controller);
	return add_directory(cgroup, parent, inside, launch);
}

static void set(struct cgroup *cgroup, int dir, const char *file, uint64_t value, enum limit limit)
{
	struct sysinfo host;

	if (dir >= 0 && file_write_text(dir, file, FORMAT("%" PRIu64, value)) == 0)
		return;
	if (dir >= 0 && !*cgroup->trouble.message)
		error_sys(&cgroup->trouble, "set the cgroup's %s", file);
	if (limit != LIMIT_SWAP || sysinfo(&host) < 0 || host.totalswap)
		cgroup->unenforced |= UINT64_C(1) << limit;
}

static int copy_setting(int dir, const char *file)
{
	char value[4 * KIB];

	if (file_read_text(dir, FORMAT("../%s", file), value, sizeof(value)) < 0)
		return -1;
	return file_write_text(dir, file, value);
}

/* These limit nothing, but Java reads no limit of version 1 unless it finds them mounted too. */
static void add_for_java(struct cgroup *cgroup, const struct launch *launch)
{
	const struct error trouble = cgroup->trouble;

	/* This fails where it shares a hierarchy with cpu, whose mount then serves for both. */
	fd_close(&(int){ add_controller(cgroup, CGROUP_ROOT "/cpuacct", launch) });

	AUTO_FD int cpus = add_controller(cgroup, CGROUP_ROOT "/cpuset", launch);

	/* A new set is empty. If it balanced load, filling it would rebuild the host's domains. */
	if (cpus >= 0 &&
	    (file_write_text(cpus, "cpuset.sched_load_balance", "0") < 0 ||
	     copy_setting(cpus, "cpuset.cpus") < 0 || copy_setting(cpus, "cpuset.mems") < 0))
		rmdir(cgroup->dirs[--cgroup->count].host);
	cgroup->trouble = trouble;
}

void cgroup_create(struct cgroup *cgroup, const struct launch *launch)
{
	const struct limits *limits = &launch->limits;
	uint64_t quota_us = limits->millicpus * CPU_PERIOD_US / 1000;

	*cgroup = (struct cgroup){ .is_v2 = cgroup_is_v2() };
	if (cgroup->is_v2) {
		AUTO_FD int dir =
			!*launch->cgroup_parent
				? -1
				: add_directory(cgroup, launch->cgroup_parent, CGROUP_ROOT, launch);

		set(cgroup, dir, "memory.max", limits->memory, LIMIT_MEMORY);
		set(cgroup, dir, "cpu.max", quota_us, LIMIT_CPUS);
		set(cgroup, dir, "pids.max", limits->pids, LIMIT_PIDS);
		set(cgroup, dir, "memory.swap.max", 0, LIMIT_SWAP);
	} else {
		AUTO_FD int memory = add_controller(cgroup, CGROUP_ROOT "/memory", launch);
		AUTO_FD int cpu = add_controller(cgroup, CGROUP_ROOT "/cpu", launch);
		AUTO_FD int pids = add_controller(cgroup, CGROUP_ROOT "/pids", launch);

		set(cgroup, memory, "memory.limit_in_bytes", limits->memory, LIMIT_MEMORY);
		set(cgroup, cpu, "cpu.cfs_quota_us", quota_us, LIMIT_CPUS);
		set(cgroup, pids, "pids.max", limits->pids, LIMIT_PIDS);
		set(cgroup, memory, "memory.memsw.limit_in_bytes", limits->memory, LIMIT_SWAP);
		if (memory >= 0)
			add_for_java(cgroup, launch);
	}
}

int cgroup_join(const struct cgroup *cgroup)
{
	cpu_set_t ours;
	bool has_affinity = !cgroup->is_v2 && sched_getaffinity(0, sizeof(ours), &ours) == 0;
	int failed = 0;

	/* Moving oneself through `tasks` avoids a global lock that costs several milliseconds. */
	for (size_t i = 0; !cgroup->is_v2 && i < cgroup->count; i++)
		failed |= file_write_text(AT_FDCWD, FORMAT("%s/tasks", cgroup->dirs[i].host), "0");
	/* Before Linux 6.2, joining a cpuset undoes the affinity that the server was given. */
	if (has_affinity)
		sched_setaffinity(0, sizeof(ours), &ours);
	return failed;
}

int cgroup_open_cpu(const struct cgroup *cgroup)
{
	for (size_t i = 0; i < cgroup->count; i++)
		if (cgroup->is_v2 || streq(cgroup->dirs[i].inside, CGROUP_ROOT "/cpu"))
			return open(cgroup->dirs[i].host, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return -1;
}

bool cgroup_saw_oom(const struct cgroup *cgroup)
{
	const char *file = cgroup->is_v2 ? "memory.events" : "memory.oom_control";
	char counters[512];

	/* Memory is the first, if it is there at all. */
	return cgroup->count &&
	       file_read_text(AT_FDCWD, FORMAT("%s/%s", cgroup->dirs[0].host, file), counters,
			      sizeof(counters)) == 0 &&
	       strstr(counters, "\noom_kill ") && !strstr(counters, "\noom_kill 0\n");
}

static int remove_when_empty(const char *path)
{
	uint64_t deadline_ms = now_ms() + 5 * SECOND_MS;

	/* A reaped process can stay in its cgroup for a moment. */
	while (rmdir(path) < 0 && errno != ENOENT) {
		if (errno != EBUSY || now_ms() > deadline_ms)
			return -1;
		poll(NULL, 0, 1);
	}
	return 0;
}

void cgroup_remove(const struct cgroup *cgroup)
{
	for (size_t i = 0; i < cgroup->count; i++)
		if (remove_when_empty(cgroup->dirs[i].host) < 0)
			launcher_left_behind(cgroup->dirs[i].host, strerror(errno));
}

/* The oldest come first, and the runner takes its namespace with it, so a cut list is enough. */
static void kill_members(const char *directory)
{
	char pids[16 * KIB];

	if (file_read_text(AT_FDCWD, FORMAT("%s/cgroup.procs", directory), pids, sizeof(pids)) < 0)
		return;
	for (char *rest = pids, *line; (line = strsep(&rest, "\n")) && rest;) {
		long pid = strtol(line, NULL, 10);

		if (pid > 1)
			kill((pid_t)pid, SIGKILL);
	}
}

/* The whole tree, since the server may have been started in another cgroup the last time. */
int cgroup_sweep(const struct launch *spec, struct error *err)
{
	/* FTS_NOSTAT trusts a directory's link count, and so skips some while others are made. */
	FTS *tree = fts_open((char *[]){ unconst(CGROUP_ROOT), NULL }, FTS_PHYSICAL | FTS_NOCHDIR,
			     NULL);
	struct stat status;
	int result = 0;

	if (!tree)
		return error_sys(err, "read " CGROUP_ROOT);
	for (const FTSENT *entry; (errno = 0, entry = fts_read(tree));) {
		/* Looked at again after the lock, since its launcher may just have removed it. */
		if (entry->fts_info != FTS_DP ||
		    !lock_is_free_for_name(entry->fts_name, spec->server_id) ||
		    lstat(entry->fts_path, &status) < 0 || status.st_uid != geteuid())
			continue;
		kill_members(entry->fts_path);
		if (remove_when_empty(entry->fts_path) < 0)
			result = error_sys(err, "remove cgroup %s", entry->fts_path);
		else
			launcher_progress(FORMAT("cgroup %s", entry->fts_path));
	}
	if (errno && errno != ENOENT)
		result = error_sys(err, "read " CGROUP_ROOT);
	fts_close(tree);
	return result;
}
