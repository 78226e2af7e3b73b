#include "runner/confine/usage.h"

#include <linux/magic.h>
#include <signal.h>
#include <sys/statfs.h>

#include "common/base/cgroup_limits.h"
#include "runner/attached.h"
#include "runner/confine/processes.h"
#include "runner/confine/space.h"
#include "runner/poller.h"
#include "runner/uplink.h"

#define INTERVAL_MIN_MS 5
#define INTERVAL_MAX_MS 250

/* The pod's pause process, the sidecar and the relay count against the same user's limit. */
#define PIDS_BESIDE 3

struct usage {
	bool divides_shared; /* exact, but it walks each process's page tables */
	uint64_t private, shared, threads, largest_size;
	pid_t largest;
};

struct limits usage_limits;

/* Held open, since on some storage drivers each walk from / is slow. */
static int root = -1;
static int oom_counter = -1, fork_counter = -1, pids_now = -1, pids_peak = -1;
static uint64_t expected_pids = UNLIMITED;

/* For measuring, where no cgroup limits memory. */
static bool must_measure, is_paused = true;
static uint64_t next_ms = UNLIMITED;
static struct limit_hits hits;
static pid_t last_killed;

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

void usage_read_cgroup(struct attestation *found)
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
	struct cgroup_limits set = cgroup_read_limits(dirs);

	found->limits.memory = set.memory;
	found->limits.millicpus = set.millicpus;
	found->limits.pids = set.pids;
	found->swap = set.swap;
	fd_close(&oom_counter);
	fd_close(&fork_counter);
	oom_counter = openat(dirs.memory, dirs.is_v2 ? "memory.events" : "memory.oom_control",
			     O_RDONLY | O_CLOEXEC);
	fork_counter = openat(dirs.pids, "pids.events", O_RDONLY | O_CLOEXEC);
}

static uint64_t read_counter(int fd, const char *label)
{
	char text[4096];
	ssize_t size = fd < 0 ? -1 : pread(fd, text, sizeof(text) - 1, 0);

	text[MAX(size, 0)] = '\0';
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		const char *value = after_prefix(line, label);

		if (value)
			return strtoull(value, NULL, 10);
	}
	return 0;
}

void usage_expect_pids(uint64_t limit)
{
	AUTO_FD int unified = open_own(".");
	AUTO_FD int pids = unified < 0 ? open_own("pids") : fd_take(&unified);

	expected_pids = limit - PIDS_BESIDE;
	pids_now = openat(pids, "pids.current", O_RDONLY | O_CLOEXEC);
	pids_peak = openat(pids, "pids.peak", O_RDONLY | O_CLOEXEC);
}

struct limit_hits usage_hits(void)
{
	static uint64_t times_full;

	times_full += read_counter(times_full ? pids_now : pids_peak, "") >= expected_pids;
	return (struct limit_hits){
		.oom_kills = hits.oom_kills + read_counter(oom_counter, "oom_kill "),
		.refused_forks =
			hits.refused_forks + read_counter(fork_counter, "max ") + times_full,
	};
}

void usage_start(const struct limits *attested)
{
	usage_limits = *attested;
	must_measure = attested->memory > uplink_setup.limits.memory && !runner_is_attached &&
		       !uplink_setup.is_in_gvisor;
	if (must_measure)
		usage_limits.memory = uplink_setup.limits.memory;
}

bool usage_is_paused(void)
{
	return is_paused;
}

void usage_pause(void)
{
	is_paused = true;
	next_ms = UNLIMITED;
}

void usage_resume(void)
{
	is_paused = false;
	if (must_measure)
		next_ms = MIN(next_ms, now_ms() + INTERVAL_MIN_MS);
}

static uint64_t number_in(const struct process_file *file, const char *label)
{
	return strtoull(process_field(file, label), NULL, 10);
}

static void measure(pid_t pid, struct usage *usage)
{
	struct process_file file;

	process_read(pid, "status", &file);
	usage->threads += number_in(&file, "Threads");
	if (pid == getpid())
		return;

	uint64_t private = number_in(&file, "RssAnon") + number_in(&file, "VmSwap");
	uint64_t shared = number_in(&file, "RssShmem");

	if (usage->divides_shared)
		process_read(pid, "smaps_rollup", &file);
	/* A process can keep us from that file, and then counts in full. */
	if (*process_field(&file, "Pss_Anon")) {
		private = number_in(&file, "Pss_Anon") + number_in(&file, "SwapPss");
		shared = number_in(&file, "Pss_Shmem");
	}
	usage->private += private * KIB;
	usage->shared += shared * KIB;
	if (private + shared > usage->largest_size) {
		usage->largest_size = private + shared;
		usage->largest = pid;
	}
}

/* Shared memory may be a scratch file's, and must not count twice. */
static uint64_t measure_all(struct usage *usage)
{
	uint64_t scratch = space_in_memory();

	for (pid_t pid = processes_first(); pid > 0; pid = processes_next())
		measure(pid, usage);
	return usage->private + MAX(usage->shared, scratch);
}

static uint64_t read_number(int dir, const char *name, const char *label)
{
	AUTO_FD int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);

	return read_counter(fd, label);
}

static uint64_t memory_used(void)
{
	AUTO_FD int unified = open_own(".");
	AUTO_FD int dir = unified < 0 ? open_own("memory") : fd_take(&unified);
	uint64_t all = read_number(dir, "memory.current", "")
			       ?: read_number(dir, "memory.usage_in_bytes", "");

	/* A cgroup that does not hold it to its limit may hold others too. */
	if (must_measure || !all)
		return measure_all(&(struct usage){ 0 });

	uint64_t idle = read_number(dir, "memory.stat", "inactive_file ");

	return all - MIN(idle, all);
}

/* A process's time passes to its parent when it is reaped, and in the end to us. */
static uint64_t millicpus_used(void)
{
	static uint64_t last_ms, last_ticks;
	uint64_t ticks = 0, now = now_ms();

	for (pid_t pid = processes_first(); pid > 0; pid = processes_next()) {
		struct process_file file;

		process_read(pid, "stat", &file);

		char *rest = strrchr(file.text, ')');

		/* After the name: utime, stime, cutime and cstime are the 12th to the 15th. */
		for (int field = 0; rest && field <= 15; field++) {
			uint64_t number = strtoull(strsep(&rest, " "), NULL, 10);

			ticks += field >= 12 ? number : 0;
		}
	}

	uint64_t spent_ms =
		(ticks - MIN(ticks, last_ticks)) * SECOND_MS / (uint64_t)sysconf(_SC_CLK_TCK);
	uint64_t interval_ms = last_ms ? now - last_ms : PING_INTERVAL_MS;

	last_ms = now;
	last_ticks = ticks;
	return spent_ms * 1000 / MAX(interval_ms, 1);
}

struct footprint usage_footprint(void)
{
	if (runner_is_attached)
		return (struct footprint){ 0 };
	return (struct footprint){ memory_used(), space_used(), millicpus_used() };
}

static void enforce_limit(void)
{
	struct usage usage = { 0 };
	uint64_t start_ms = now_ms(), used = measure_all(&usage);

	if (used > uplink_setup.limits.memory) {
		usage = (struct usage){ .divides_shared = true };
		used = measure_all(&usage);
	}
	if (used > uplink_setup.limits.memory && usage.largest && usage.largest != last_killed &&
	    kill(usage.largest, SIGKILL) == 0) {
		last_killed = usage.largest;
		hits.oom_kills++;
	}
	/* Nothing counts the forks that RLIMIT_NPROC refuses, so reaching it is taken for one. */
	hits.refused_forks += usage.threads >= uplink_setup.limits.pids;

	uint64_t wait_ms = (uplink_setup.limits.memory - MIN(used, uplink_setup.limits.memory)) /
			   FILLED_BYTES_PER_MS;

	/* Measuring takes at most a fifth of our time. */
	wait_ms = MAX(MIN(wait_ms, INTERVAL_MAX_MS), INTERVAL_MIN_MS + 4 * (now_ms() - start_ms));
	next_ms = usage.threads > 1 ? now_ms() + wait_ms : UNLIMITED;
}

void usage_watch(void)
{
	if (next_ms != UNLIMITED && now_ms() >= next_ms)
		enforce_limit();
	poller_wake_by(next_ms);
}
