#include "runner/confine/attest.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/magic.h>
#include <linux/major.h>
#include <linux/seccomp.h>
#include <mntent.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "common/base/capabilities.h"
#include "common/base/cgroup_limits.h"
#include "common/wire/directories.h"
#include "common/wire/engine_info.h"
#include "common/wire/image_store.h"
#include "common/wire/scratch.h"
#include "runner/attached.h"
#include "runner/confine/space.h"
#include "runner/confine/usage.h"
#include "runner/uplink.h"

static char interface[IF_NAMESIZE], unusable_path[PATH_MAX], writable_stray[PATH_MAX];

static struct directories directories;

/* The kernel marks it with POLLPRI when a mount changes. */
static int mount_table = -1;

static void note_first(char *slot, size_t capacity, const char *offender)
{
	if (!*slot)
		snprintf(slot, capacity, "%s", offender);
}

/* 0 unless its users, and its groups likewise, are one block. */
static uint64_t find_host_uid(void)
{
	char map[128], groups[128], *rest = map;
	uint64_t numbers[3] = { 0 };

	if (file_read_text(AT_FDCWD, "/proc/self/uid_map", map, sizeof(map)) < 0 ||
	    file_read_text(AT_FDCWD, "/proc/self/gid_map", groups, sizeof(groups)) < 0 ||
	    !streq(map, groups))
		return 0;
	for (size_t i = 0; i < COUNT(numbers); i++)
		numbers[i] = strtoull(rest, &rest, 10);
	return numbers[0] == 0 && numbers[2] == ID_BLOCK_SIZE && streq(rest, "\n") ? numbers[1] : 0;
}

/* What an id is outside our user namespace. 0 if that is unknown. */
static uint64_t outer_id(const char *map_path, uint64_t id)
{
	char map[1024], *rest = map;

	if (file_read_text(AT_FDCWD, map_path, map, sizeof(map)) < 0)
		return 0;
	for (;;) {
		uint64_t inner = strtoull(rest, &rest, 10), outer = strtoull(rest, &rest, 10);
		uint64_t count = strtoull(rest, &rest, 10);

		if (count == 0 || (id >= inner && id - inner < count))
			return count ? outer + id - inner : 0;
	}
}

/* Of our own user, where an engine has mapped it. 0 if its user or its group is root's there. */
static uint64_t find_mapped_uid(void)
{
	uint64_t uid = outer_id("/proc/self/uid_map", geteuid());

	return uid != geteuid() && outer_id("/proc/self/gid_map", getegid()) ? uid : 0;
}

/* Tunnel drivers put a device that is down into every namespace, and no job can bring it up. */
static void find_interface(void)
{
	struct ifaddrs *all;

	if (getifaddrs(&all) < 0)
		fatal("list network interfaces: %m");
	for (const struct ifaddrs *one = all; one; one = one->ifa_next)
		if ((one->ifa_flags & IFF_UP) && !(one->ifa_flags & IFF_LOOPBACK))
			note_first(interface, sizeof(interface), one->ifa_name);
	freeifaddrs(all);
}

static uint64_t size_in_bytes(const struct statfs *fs)
{
	return fs->f_blocks ? MIN(fs->f_blocks * (uint64_t)fs->f_bsize, UNLIMITED) : UNLIMITED;
}

static bool is_on_disk(const char *path)
{
	for (size_t i = 0; i < directories.count; i++)
		if (streq(path, directories.items[i].path))
			return uplink_setup.limits.on_disk & directories.items[i].space;
	return false;
}

/* A snapshot's overlay shows the counts of the file system that it writes to, but not its kind. */
static bool is_over_snapshot(const char *path, const struct statfs *fs)
{
	return uplink_setup.has_layers && fs->f_type == OVERLAYFS_SUPER_MAGIC &&
	       directories_find(&directories, path);
}

/* A file system that is mounted in several places counts once. */
static bool is_new_device(dev_t device)
{
	static dev_t seen[DIRECTORIES_MAX + VOLUMES_MAX + 1];
	static size_t count;

	for (size_t i = 0; i < count; i++)
		if (seen[i] == device)
			return false;
	if (count < COUNT(seen))
		seen[count++] = device;
	return true;
}

/* The size of a disk that the sandbox shares with the host is no limit of its own. */
static uint64_t observe_size(const char *path, bool must_execute, struct attestation *found)
{
	struct statfs fs;
	struct stat status;

	if (statfs(path, &fs) < 0 || stat(path, &status) < 0 ||
	    access(path, R_OK | W_OK | X_OK) < 0 || (must_execute && (fs.f_flags & ST_NOEXEC))) {
		note_first(unusable_path, sizeof(unusable_path), path);
		return 0;
	}
	if (!is_on_disk(path))
		return fs.f_type == TMPFS_MAGIC || is_over_snapshot(path, &fs) ? size_in_bytes(&fs)
									       : UNLIMITED;
	/* A volume of any kind that is no larger than the limit is as good as one of ours. */
	if (uplink_setup.is_in_pod)
		return size_in_bytes(&fs);
	/* gVisor passes on the host's sizes, but not the kind of disk. */
	if (!uplink_setup.is_in_gvisor && !is_over_snapshot(path, &fs) &&
	    (fs.f_type != EXT4_SUPER_MAGIC ||
	     (major(status.st_dev) != LOOP_MAJOR && !uplink_setup.is_in_vm)))
		return UNLIMITED;
	found->disk_inodes += is_new_device(space_device(path, status.st_dev)) ? fs.f_files : 0;
	return size_in_bytes(&fs);
}

static void check_access(struct strings paths, int mode)
{
	for (size_t i = 0; i < paths.count; i++)
		if (access(paths.items[i], mode) < 0)
			note_first(unusable_path, sizeof(unusable_path), paths.items[i]);
}

static bool is_within_any(const char *path, struct strings tops)
{
	for (size_t i = 0; i < tops.count; i++)
		if (path_is_within(path, tops.items[i]))
			return true;
	return false;
}

/* gVisor's cgroups are imitations, and the limits on it lie outside. */
static bool is_kernel_interface(const struct mntent *mount)
{
	return (uplink_setup.is_in_gvisor && streq(mount->mnt_type, "cgroup")) ||
	       streq(mount->mnt_type, "proc") || streq(mount->mnt_type, "devpts") ||
	       streq(mount->mnt_type, "mqueue");
}

/* These belong to root, and an engine has no setting for their size. */
static bool is_engines_own(const char *path)
{
	return streq(path, "/dev") || streq(path, "/sys/fs/cgroup");
}

static void count_scratch(const struct statfs *fs, struct attestation *found)
{
	uint64_t inodes = fs->f_files ? fs->f_files : UNLIMITED;

	found->scratch_bytes = MIN(found->scratch_bytes + size_in_bytes(fs), UNLIMITED);
	found->scratch_inodes = MIN(found->scratch_inodes + inodes, UNLIMITED);
}

static void observe_mount(const struct mntent *mount, struct attestation *found)
{
	const char *path = mount->mnt_dir;
	struct statfs fs;
	struct stat status;

	/* gVisor's statfs has no flags. */
	if (uplink_setup.is_in_gvisor && streq(path, "/"))
		found->root_read_only = !hasmntopt(mount, "rw");
	/* With --overlay2=all, what a job wrote there would never reach the host. */
	if (uplink_setup.is_in_gvisor && streq(mount->mnt_type, "overlay") &&
	    (is_on_disk(path) || strings_contain(uplink_setup.writable_mounts, path)))
		found->has_overlay = true;
	if (!hasmntopt(mount, "rw") || is_kernel_interface(mount) || is_on_disk(path) ||
	    (uplink_setup.has_writable_root && streq(path, "/")) ||
	    (is_within_any(path, uplink_setup.writable_mounts) &&
	     !strings_contain(uplink_setup.read_only_mounts, path)))
		return;
	/* What we cannot reach, no job can. A mount may also lie hidden under a read-only one. */
	if (stat(path, &status) < 0 || statfs(path, &fs) < 0 || (fs.f_flags & ST_RDONLY) ||
	    S_ISCHR(status.st_mode))
		return;

	bool is_open = access(path, W_OK) == 0 && !(found->uid == 0 && is_engines_own(path));

	if ((fs.f_type != TMPFS_MAGIC && !is_over_snapshot(path, &fs)) ||
	    strings_contain(uplink_setup.read_only_mounts, path) ||
	    (is_open && streq(path, CGROUP_ROOT) && !uplink_setup.is_in_gvisor &&
	     !uplink_setup.is_in_pod))
		note_first(writable_stray, sizeof(writable_stray), path);
	else if (is_open && is_new_device(space_device(path, status.st_dev)))
		count_scratch(&fs, found);
}

/* An overlay shows the counts of the file system that it writes to. That must be /workspace's, if
 * that is ours. */
static void observe_writable_root(const struct statfs *root, struct attestation *found)
{
	struct statfs beside;

	if (root->f_type != OVERLAYFS_SUPER_MAGIC ||
	    (found->limits.disk &&
	     (statfs(directories.items->path, &beside) < 0 || root->f_blocks != beside.f_blocks ||
	      root->f_files != beside.f_files || root->f_ffree != beside.f_ffree)))
		note_first(writable_stray, sizeof(writable_stray), "/");
	/* Where /workspace is a mount, nothing may have counted the root's space yet. */
	if (!found->limits.disk && !(uplink_setup.limits.on_disk & SPACE_DISK))
		count_scratch(root, found);
	found->limits.disk = MAX(found->limits.disk, size_in_bytes(root));
	/* Our files there are the jobs' root's. */
	if (access("/proc/1/oom_score_adj", W_OK) == 0)
		note_first(writable_stray, sizeof(writable_stray), "/proc/1");
}

static void observe_mounts(struct attestation *found)
{
	static const char *const kernel_controls[] = { "/proc/sys/kernel/core_pattern",
						       "/proc/sysrq-trigger" };
	FILE *table = setmntent("/proc/self/mounts", "re");
	struct statfs root;

	if (!table)
		fatal("read /proc/self/mounts: %m");
	for (const struct mntent *mount; (mount = getmntent(table));)
		observe_mount(mount, found);
	endmntent(table);

	/* /proc has to be writable, but either of these would give control of the host. */
	for (size_t i = 0; i < COUNT(kernel_controls); i++)
		if (access(kernel_controls[i], W_OK) == 0)
			note_first(writable_stray, sizeof(writable_stray), kernel_controls[i]);
	found->root_read_only |= statfs("/", &root) == 0 && (root.f_flags & ST_RDONLY);
	for (size_t i = 0; i < directories.count; i++) {
		uint64_t size = observe_size(directories.items[i].path, true, found);
		uint64_t *largest = directories.items[i].space == SPACE_DISK ? &found->limits.disk
									     : &found->limits.tmp;

		*largest = MAX(*largest, size);
	}
	if (uplink_setup.has_writable_root)
		observe_writable_root(&root, found);
	found->limits.shm = observe_size(SANDBOX_SHM, false, found);
	check_access(uplink_setup.writable_mounts, R_OK | W_OK);
	check_access(uplink_setup.read_only_mounts, R_OK);
}

/* The limit on a user's processes, if a fork over it is seen to fail. */
static uint64_t proven_process_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NPROC, &limit) < 0 ||
	    setrlimit(RLIMIT_NPROC, &(struct rlimit){ 1, limit.rlim_max }) < 0)
		return UNLIMITED;

	pid_t child = fork();

	if (child == 0)
		_exit(0);
	if (child > 0)
		waitpid(child, NULL, 0);
	return setrlimit(RLIMIT_NPROC, &limit) == 0 && child < 0 ? MIN(limit.rlim_max, UNLIMITED)
								 : UNLIMITED;
}

/* Timeouts and revocations rest on this, and a security module can forbid it. */
static void prove_kill(void)
{
	int ends[2], status = 0;
	pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();

	if (child < 0)
		fatal("start a process: %m");
	if (child == 0)
		_exit(close(ends[1]) < 0 || read(ends[0], &status, 1) < 0);

	int refusal = kill(child, SIGKILL) < 0 ? errno : 0;

	close(ends[0]);
	close(ends[1]);
	if (waitpid(child, &status, 0) < 0 || !WIFSIGNALED(status))
		fatal("it cannot kill a job (%s); its AppArmor profile, or the like, must let its "
		      "processes signal each other",
		      refusal ? strerror(refusal) : "the signal was dropped");
}

/* The core would blame the file's owner. */
static void blame_selinux(void)
{
	char label[256];

	if (file_read_text(AT_FDCWD, "/proc/self/attr/current", label, sizeof(label)) == 0 &&
	    strstr(label, ":container_t:"))
		fatal("jobs cannot use %.60s. Unless its mode forbids that, " SELINUX_OBSTACLE,
		      unusable_path);
}

void attest_observe(struct attestation *found)
{
	struct rlimit files, processes;

	*found = (struct attestation){
		.pid = (uint64_t)getpid(),
		.uid = geteuid(),
		.gid = getegid(),
		.no_new_privs = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1,
		/* Unsharing nothing needs no privilege, so only a filter refuses it. */
		.seccomp = prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER && unshare(0) < 0,
		.interface = interface,
		.unusable_path = unusable_path,
		.writable_stray = writable_stray,
	};
	if (getrlimit(RLIMIT_NOFILE, &files) < 0)
		fatal("read the limit on open files: %m");
	found->limits.open_files = MIN(files.rlim_max, UNLIMITED);
	prove_kill();
	usage_read_cgroup(found);
	if (uplink_setup.is_in_gvisor && getrlimit(RLIMIT_NPROC, &processes) == 0)
		found->limits.pids = MIN(processes.rlim_max, UNLIMITED);
	if (uplink_setup.is_in_pod) {
		found->limits.pids = proven_process_limit();
		usage_expect_pids(found->limits.pids);
	}
	/* There the kernel counts only the sandbox's own processes, whoever else has its uid. */
	if (uplink_setup.has_user_namespace && found->limits.pids > uplink_setup.limits.pids &&
	    setrlimit(RLIMIT_NPROC,
		      &(struct rlimit){ uplink_setup.limits.pids, uplink_setup.limits.pids }) == 0)
		found->limits.pids = proven_process_limit();
	/* The rest is up to the owner of the container or account. */
	if (runner_is_attached)
		return;
	found->capabilities = capabilities_in_reach();
	if (uplink_setup.has_writable_root)
		found->host_uid = find_host_uid();
	else if (!uplink_setup.has_user_namespace)
		found->host_uid = find_mapped_uid();
	find_interface();
	directories = directories_of_setup(&uplink_setup);
	if (uplink_setup.may_be_reset)
		mount_table = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
	observe_mounts(found);
	if (*unusable_path)
		blame_selinux();
}

int attest_again(struct attestation *found, struct error *err)
{
	struct rlimit processes;

	if (mount_table < 0 ||
	    poll(&(struct pollfd){ .fd = mount_table, .events = POLLPRI }, 1, 0) != 0)
		return error_set(err, ERR_UNAVAILABLE, "the mounts have changed");
	uint64_t pids = found->limits.pids;

	usage_read_cgroup(found);
	/* Nothing in a sandbox can raise its RLIMIT_NPROC. */
	if (getrlimit(RLIMIT_NPROC, &processes) == 0 && processes.rlim_max == pids)
		found->limits.pids = pids;
	find_interface();
	return 0;
}
