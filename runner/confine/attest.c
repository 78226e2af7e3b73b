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
#include <stdio.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "runner/attached.h"
#include "runner/confine/usage.h"

static char interface[IF_NAMESIZE], unusable_path[PATH_MAX], writable_stray[PATH_MAX];

/* The kernel marks it with POLLPRI when a mount changes. */
static int mount_table = -1;

static void note_first(char *slot, size_t capacity, const char *offender)
{
	if (!*slot)
		snprintf(slot, capacity, "%s", offender);
}

/* How many capabilities we hold or could gain. */
static int count_capabilities(uint64_t *count, struct error *err)
{
	cap_t held = cap_get_proc();

	if (!held)
		return error_sys(err, "read capabilities");
	for (cap_value_t cap = 0; cap < (cap_value_t)cap_max_bits(); cap++) {
		cap_flag_value_t permitted = CAP_SET;

		cap_get_flag(held, cap, CAP_PERMITTED, &permitted);
		*count += permitted == CAP_SET || cap_get_bound(cap) != 0;
	}
	cap_free(held);
	return 0;
}

/* Tunnel drivers put a device that is down into every namespace, and no job can bring it up. */
static int find_interface(struct error *err)
{
	struct ifaddrs *all;

	if (getifaddrs(&all) < 0)
		return error_sys(err, "list network interfaces");
	for (const struct ifaddrs *one = all; one; one = one->ifa_next)
		if ((one->ifa_flags & IFF_UP) && !(one->ifa_flags & IFF_LOOPBACK))
			note_first(interface, sizeof(interface), one->ifa_name);
	freeifaddrs(all);
	return 0;
}

static uint64_t size_in_bytes(const struct statfs *fs)
{
	return fs->f_blocks ? MIN(fs->f_blocks * (uint64_t)fs->f_bsize, UNLIMITED) : UNLIMITED;
}

static uint64_t scratch_size(const char *path, bool must_execute)
{
	struct statfs fs;

	if (statfs(path, &fs) < 0 || access(path, R_OK | W_OK | X_OK) < 0 ||
	    (must_execute && (fs.f_flags & ST_NOEXEC))) {
		note_first(unusable_path, sizeof(unusable_path), path);
		return 0;
	}
	return fs.f_type == TMPFS_MAGIC ? size_in_bytes(&fs) : UNLIMITED;
}

static bool is_on_disk(const char *path, const struct setup *setup)
{
	return (setup->on_disk & ON_DISK_WORKSPACE && streq(path, SANDBOX_WORKSPACE)) ||
	       (setup->on_disk & ON_DISK_TMP && streq(path, SANDBOX_TMP));
}

/* The size of a disk that the sandbox shares with the host is no limit of its own. */
static void observe_disk(const char *path, const struct setup *setup, uint64_t *bytes,
			 struct attestation *found)
{
	struct statfs fs;
	struct stat status;

	*bytes = UNLIMITED;
	if (statfs(path, &fs) < 0 || stat(path, &status) < 0)
		return;
	/* A volume of any kind that is no larger than the limit is as good as one of ours. */
	if (setup->is_in_pod) {
		*bytes = size_in_bytes(&fs);
		return;
	}
	/* gVisor passes on the host's sizes, but not the kind of disk. */
	if (!setup->is_in_gvisor && (fs.f_type != EXT4_SUPER_MAGIC ||
				     (major(status.st_dev) != LOOP_MAJOR && !setup->is_in_vm)))
		return;
	*bytes = size_in_bytes(&fs);
	found->disk_inodes += fs.f_files;
}

static void check_access(struct strings paths, int mode)
{
	for (size_t i = 0; i < paths.count; i++)
		if (access(paths.items[i], mode) < 0)
			note_first(unusable_path, sizeof(unusable_path), paths.items[i]);
}

static bool is_within_any(const char *path, struct strings directories)
{
	for (size_t i = 0; i < directories.count; i++)
		if (path_is_within(path, directories.items[i]))
			return true;
	return false;
}

/* gVisor's cgroups are imitations, and the limits on it lie outside. */
static bool is_kernel_interface(const struct mntent *mount, const struct setup *setup)
{
	return (setup->is_in_gvisor && streq(mount->mnt_type, "cgroup")) ||
	       streq(mount->mnt_type, "proc") || streq(mount->mnt_type, "devpts") ||
	       streq(mount->mnt_type, "mqueue");
}

/* These belong to root, and an engine has no setting for their size. */
static bool is_engines_own(const char *path)
{
	return streq(path, "/dev") || streq(path, "/sys/fs/cgroup");
}

static void observe_mount(const struct mntent *mount, const struct setup *setup,
			  struct attestation *found)
{
	const char *path = mount->mnt_dir;
	struct statfs fs;
	struct stat status;

	/* gVisor's statfs has no flags. */
	if (setup->is_in_gvisor && streq(path, "/"))
		found->root_read_only = !hasmntopt(mount, "rw");
	/* With --overlay2=all, what a job wrote there would never reach the host. */
	if (setup->is_in_gvisor && streq(mount->mnt_type, "overlay") &&
	    (is_on_disk(path, setup) || strings_contain(setup->writable_mounts, path)))
		found->has_overlay = true;
	if (!hasmntopt(mount, "rw") || is_kernel_interface(mount, setup) ||
	    is_on_disk(path, setup) ||
	    (is_within_any(path, setup->writable_mounts) &&
	     !strings_contain(setup->read_only_mounts, path)))
		return;
	/* What we cannot reach, no job can. A mount may also lie hidden under a read-only one. */
	if (stat(path, &status) < 0 || statfs(path, &fs) < 0 || (fs.f_flags & ST_RDONLY) ||
	    S_ISCHR(status.st_mode))
		return;

	if (fs.f_type != TMPFS_MAGIC || strings_contain(setup->read_only_mounts, path)) {
		note_first(writable_stray, sizeof(writable_stray), path);
	} else if (access(path, W_OK) == 0 && !(found->uid == 0 && is_engines_own(path))) {
		uint64_t inodes = fs.f_files ? fs.f_files : UNLIMITED;

		found->scratch_bytes = MIN(found->scratch_bytes + size_in_bytes(&fs), UNLIMITED);
		found->scratch_inodes = MIN(found->scratch_inodes + inodes, UNLIMITED);
	}
}

static int observe_mounts(const struct setup *setup, struct attestation *found, struct error *err)
{
	static const char *const kernel_controls[] = { "/proc/sys/kernel/core_pattern",
						       "/proc/sysrq-trigger" };
	FILE *table = setmntent("/proc/self/mounts", "re");
	struct statfs root;

	if (!table)
		return error_sys(err, "read /proc/self/mounts");
	for (const struct mntent *mount; (mount = getmntent(table));)
		observe_mount(mount, setup, found);
	endmntent(table);

	/* /proc has to be writable, but either of these would give control of the host. */
	for (size_t i = 0; i < COUNT(kernel_controls); i++)
		if (access(kernel_controls[i], W_OK) == 0)
			note_first(writable_stray, sizeof(writable_stray), kernel_controls[i]);
	found->root_read_only |= statfs("/", &root) == 0 && (root.f_flags & ST_RDONLY);
	if (!strings_contain(setup->writable_mounts, SANDBOX_WORKSPACE) &&
	    !strings_contain(setup->read_only_mounts, SANDBOX_WORKSPACE))
		found->limits.disk = scratch_size(SANDBOX_WORKSPACE, true);
	found->limits.tmp = scratch_size(SANDBOX_TMP, true);
	found->limits.shm = scratch_size(SANDBOX_SHM, false);
	if (is_on_disk(SANDBOX_WORKSPACE, setup))
		observe_disk(SANDBOX_WORKSPACE, setup, &found->limits.disk, found);
	if (is_on_disk(SANDBOX_TMP, setup))
		observe_disk(SANDBOX_TMP, setup, &found->limits.tmp, found);
	check_access(setup->writable_mounts, R_OK | W_OK);
	check_access(setup->read_only_mounts, R_OK);
	return 0;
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

int attest_observe(const struct setup *setup, struct attestation *found, struct error *err)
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
		return error_sys(err, "read the limit on open files");
	found->limits.open_files = MIN(files.rlim_max, UNLIMITED);
	usage_read_cgroup(found);
	if (setup->is_in_gvisor && getrlimit(RLIMIT_NPROC, &processes) == 0)
		found->limits.pids = MIN(processes.rlim_max, UNLIMITED);
	if (setup->is_in_pod) {
		found->limits.pids = proven_process_limit();
		usage_expect_pids(found->limits.pids);
	}
	/* There the kernel counts only the sandbox's own processes, whoever else has its uid. */
	if (setup->has_user_namespace && found->limits.pids > setup->pids &&
	    setrlimit(RLIMIT_NPROC, &(struct rlimit){ setup->pids, setup->pids }) == 0)
		found->limits.pids = proven_process_limit();
	/* The rest is up to the owner of the container or account. */
	if (runner_is_attached)
		return 0;
	if (count_capabilities(&found->capabilities, err) < 0 || find_interface(err) < 0)
		return -1;
	if (setup->may_be_reset)
		mount_table = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
	return observe_mounts(setup, found, err);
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
	return find_interface(err);
}
