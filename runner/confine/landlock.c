#include "runner/confine/landlock.h"

#include <mntent.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/base/landlock.h"

/* The build's kernel headers may be too old to have these. */
#define ACCESS_WRITE LANDLOCK_ACCESS_FS_WRITE_FILE
#define ACCESS_MOVE (UINT64_C(1) << 13)
#define ACCESS_CONNECT (UINT64_C(1) << 16)

struct ruleset {
	int fd;
	uint64_t handled;
};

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
	FILE *table = setmntent("/proc/self/mounts", "re");

	if (!table)
		return -1;
	for (const struct mntent *mount; (mount = getmntent(table));)
		if (hasmntopt(mount, "rw"))
			allow(rules, mount->mnt_dir, ACCESS_WRITE, ACCESS_WRITE | ACCESS_MOVE);
	endmntent(table);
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
static void allow_mounts(struct ruleset rules, const struct setup *setup)
{
	for (size_t i = 0; i < setup->writable_mounts.count; i++)
		if (!holds_any(setup->writable_mounts.items[i], setup->read_only_mounts))
			allow(rules, setup->writable_mounts.items[i], ACCESS_CONNECT,
			      ACCESS_CONNECT);
	for (size_t i = 0; i < setup->read_only_mounts.count; i++)
		allow(rules, setup->read_only_mounts.items[i], ACCESS_WRITE | ACCESS_CONNECT, 0);
}

int landlock_confine(const struct setup *setup, struct error *err)
{
	/* Neither kind of file crosses into a VM. */
	if (!setup->read_only_mounts.count || setup->is_in_vm)
		return 0;

	long abi = landlock_abi();

	if (abi < LANDLOCK_ABI_MOVE)
		return 0;

	uint64_t handled =
		ACCESS_WRITE | ACCESS_MOVE | (abi >= LANDLOCK_ABI_CONNECT ? ACCESS_CONNECT : 0);
	AUTO_FD int fd = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
	const struct ruleset rules = { fd, handled };

	if (fd < 0 || allow_writing(rules) < 0)
		return error_sys(err, "set up Landlock");
	allow_mounts(rules, setup);
	return syscall(SYS_landlock_restrict_self, fd, 0) < 0 ? error_sys(err, "set up Landlock")
							      : 0;
}
