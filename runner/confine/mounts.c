#include "runner/confine/mounts.h"

#include <inttypes.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/base/landlock.h"
#include "runner/attached.h"
#include "runner/confine/delegate.h"
#include "runner/confine/syscalls.h"
#include "runner/poller.h"
#include "runner/uplink.h"

/* Landlock's rights. The build's kernel headers may be too old to have them. */
#define ACCESS_WRITE LANDLOCK_ACCESS_FS_WRITE_FILE
#define ACCESS_MOVE (UINT64_C(1) << 13)
#define ACCESS_CONNECT (UINT64_C(1) << 16)

struct strings mounts_writable;

/* The kernel marks it with POLLPRI when a mount changes. */
static int table = -1;
static size_t inner_count;

struct ruleset {
	int fd;
	uint64_t handled;
};

/* An engine finds each source by its name, which may lead elsewhere by then. */
static void confirm(char *const *marks)
{
	for (; *marks; marks++) {
		char *rest;
		uintmax_t device = strtoumax(*marks, &rest, 10);
		uintmax_t inode = strtoumax(rest + (*rest == ':'), &rest, 10);
		const char *path = rest + (*rest == ':');
		struct stat status;

		/* Even one that is closed to us, since whoever swapped it could open it later. */
		if (stat(path, &status) < 0)
			fatal("mount %.200s: %m", path);
		if (status.st_dev != device || status.st_ino != inode)
			fatal("mount %.200s: it was replaced while the sandbox started, "
			      "or the engine sees other files",
			      path);
	}
}

/* The mounts that lie within writable ones. */
static size_t count_inner(void)
{
	FILE *all = setmntent("/proc/self/mounts", "re");
	size_t count = 0;

	if (!all)
		fatal("watch the mounts: %m");
	for (const struct mntent *mount; (mount = getmntent(all));)
		for (size_t i = 0; i < mounts_writable.count; i++)
			count += path_is_within(mount->mnt_dir, mounts_writable.items[i]) &&
				 !streq(mount->mnt_dir, mounts_writable.items[i]);
	endmntent(all);
	return count;
}

/* When the host replaces a file, the kernel drops what was mounted on it here. */
static void on_change(void *context UNUSED)
{
	if (count_inner() < inner_count)
		fatal("a read-only file within a writable mount, such as .git/config, was replaced "
		      "from outside, which would have let jobs write it; if you trust them, mount "
		      "its "
		      "directory writable by its own name too");
}

static void start_watching(struct strings paths)
{
	const char **real = calloc(paths.count, sizeof(*real));

	if (!real || (table = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC)) < 0)
		fatal("watch the mounts: %m");
	for (size_t i = 0; i < paths.count; i++)
		if (!(real[i] = realpath(paths.items[i], NULL)))
			fatal("find %s: %m", paths.items[i]);
	mounts_writable = (struct strings){ real, paths.count };
	inner_count = count_inner();
}

/* What we cannot reach needs no right. A rule that fails only leaves jobs with less. */
static void allow(struct ruleset rules, const char *path, uint64_t to_file, uint64_t to_directory)
{
	AUTO_FD int fd = open(path, O_PATH | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return;

	const struct landlock_path_beneath_attr rule = {
		.allowed_access =
			rules.handled & (S_ISDIR(status.st_mode) ? to_directory : to_file),
		.parent_fd = fd
	};

	if (rule.allowed_access)
		syscall(SYS_landlock_add_rule, rules.fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static int allow_writing(struct ruleset rules)
{
	FILE *all = setmntent("/proc/self/mounts", "re");

	if (!all)
		return -1;
	for (const struct mntent *mount; (mount = getmntent(all));)
		if (hasmntopt(mount, "rw"))
			allow(rules, mount->mnt_dir, ACCESS_WRITE, ACCESS_WRITE | ACCESS_MOVE);
	endmntent(all);
	allow(rules, "/dev", 0, ACCESS_WRITE);
	return 0;
}

static bool holds_any(const char *directory, struct strings paths)
{
	struct stat status;

	for (size_t i = 0; i < paths.count; i++)
		if (path_is_within(paths.items[i], directory) &&
		    (stat(paths.items[i], &status) < 0 || S_ISDIR(status.st_mode)))
			return true;
	return false;
}

/* Sockets that jobs make need no rule. A mount that is itself a socket or a FIFO may be used. */
static void allow_mounts(struct ruleset rules, struct strings writable, struct strings read_only)
{
	for (size_t i = 0; i < writable.count; i++)
		if (!holds_any(writable.items[i], read_only))
			allow(rules, writable.items[i], ACCESS_CONNECT, ACCESS_CONNECT);
	for (size_t i = 0; i < read_only.count; i++)
		allow(rules, read_only.items[i], ACCESS_WRITE | ACCESS_CONNECT, 0);
}

/*
 * A read-only mount does not keep a job from a socket or a FIFO in it. The launcher has covered
 * those that it found, and Landlock is for those that come later: FIFOs from Linux 5.19, and
 * sockets from 7.1. Its rights pass down a path, so a FIFO stays open to writing where the mount
 * lies below a writable directory.
 */
static int apply_landlock(void)
{
	long abi = landlock_abi();

	if (abi < LANDLOCK_ABI_MOVE)
		return 0;

	uint64_t handled =
		ACCESS_WRITE | ACCESS_MOVE | (abi >= LANDLOCK_ABI_CONNECT ? ACCESS_CONNECT : 0);
	AUTO_FD int fd = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
	const struct ruleset rules = { fd, handled };

	if (fd < 0 || allow_writing(rules) < 0)
		return -1;
	allow_mounts(rules, uplink_setup.writable_mounts, uplink_setup.read_only_mounts);
	return (int)syscall(SYS_landlock_restrict_self, fd, 0);
}

void mounts_confine(char *const *marks)
{
	confirm(marks);
	if (uplink_setup.writable_mounts.count)
		start_watching(uplink_setup.writable_mounts);
	/* An attached runner leaves the disks and files to their owner. */
	if (!runner_is_attached && delegate_start() < 0)
		fatal("set up the seccomp filter: %m");
	/* An id that is not mapped would give EINVAL, which stops programs such as fakeroot. */
	if (uplink_setup.has_user_namespace && syscalls_refuse_other_owners() < 0)
		fatal("set up the seccomp filter: %m");
	/* Neither a socket nor a FIFO crosses into a VM. */
	if (uplink_setup.read_only_mounts.count && !uplink_setup.is_in_vm && apply_landlock() < 0)
		fatal("set up Landlock: %m");
}

void mounts_watch(void)
{
	if (inner_count > 0)
		poller_watch(table, POLLPRI, on_change, NULL);
}
