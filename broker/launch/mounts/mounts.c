#include "broker/launch/mounts/mounts.h"

#include <dirent.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/statfs.h>

#include "broker/launch/disk/disk.h"
#include "broker/launch/launcher.h"
#include "broker/launch/mounts/git.h"
#include "broker/launch/mounts/sources.h"
#include "common/base/landlock.h"

struct search {
	char path[PATH_MAX];
	bool crosses_mounts;
	uint64_t mount_id;
	struct error *err;
};

/*
 * An engine leaves out what is mounted below a read-only mount, and /proc and /sys have no
 * sockets or FIFOs.
 */
static bool is_worth_entering(struct search *search, int dir)
{
	struct statx status;
	struct statfs fs;

	if (statx(dir, "", AT_EMPTY_PATH, STATX_MNT_ID, &status) < 0)
		return true;
	search->mount_id = search->mount_id ?: status.stx_mnt_id;
	return status.stx_mnt_id == search->mount_id ||
	       (search->crosses_mounts &&
		(fstatfs(dir, &fs) < 0 ||
		 (fs.f_type != PROC_SUPER_MAGIC && fs.f_type != SYSFS_MAGIC)));
}

/* The length of a path bounds the depth. */
static int search_in(struct search *search, int parent, const char *name)
{
	AUTO_FD int fd = source_open(parent, name, O_RDONLY | O_DIRECTORY);
	size_t length = streq(search->path, "/") ? 0 : strlen(search->path);
	int result = 0;

	if (launcher_still_working("still looking through a read-only mount for sockets") &&
	    launcher_is_told_to_stop(0))
		return launcher_stopped(search->err);
	/* A job cannot enter a directory either that is gone or closed to us. */
	if (fd < 0 && !(errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES))
		return error_sys(search->err, "look through %.700s", search->path);
	if (fd < 0 || !is_worth_entering(search, fd))
		return 0;

	DIR *listing = fdopendir(fd_take(&fd));

	if (!listing)
		return error_no_memory(search->err);
	for (const struct dirent *entry; result == 0 && (entry = readdir(listing));) {
		unsigned type = entry->d_type;
		struct stat status;

		if (type == DT_UNKNOWN &&
		    fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
			type = IFTODT(status.st_mode);
		if ((type != DT_DIR && type != DT_SOCK && type != DT_FIFO) ||
		    streq(entry->d_name, ".") || streq(entry->d_name, ".."))
			continue;
		if ((size_t)snprintf(search->path + length, PATH_MAX - length, "/%s",
				     entry->d_name) >= PATH_MAX - length)
			result = error_set(search->err, ERR_UNAVAILABLE,
					   "mount: %.700s is too deep to look through",
					   search->path);
		else if (type == DT_DIR)
			result = search_in(search, dirfd(listing), entry->d_name);
		else
			result = sources_add(COVER_BLANK, search->path, search->err);
	}
	closedir(listing);
	return result;
}

/* Landlock's rights pass down a path, and an image can have writable places anywhere. */
static bool landlock_suffices(const struct launch *launch, const char *path)
{
	if (launch->backend != BACKEND_LOCAL || *launch->image ||
	    landlock_abi() < LANDLOCK_ABI_CONNECT || path_is_within(path, SANDBOX_WORKSPACE) ||
	    path_is_within(path, SANDBOX_TMP) || path_is_within(path, SANDBOX_VAR_TMP) ||
	    path_is_within(path, directories_of_launch(launch).home))
		return false;
	for (size_t i = 0; i < launch->mount_paths.count; i++)
		if (launch_mount_is_writable(launch, i) &&
		    path_is_within(path, launch->mount_paths.items[i]))
			return false;
	return true;
}

/*
 * A read-only mount does not keep a job from connecting to a socket in it, or writing to a FIFO.
 * So each that is there now gets a cover, unless the runner will shut them all out by itself.
 */
static int cover_sockets(const struct launch *launch, struct error *err)
{
	/* Neither kind of file reaches the host from another kernel. */
	if (launch->backend == BACKEND_VM || runtime_is_gvisor(launch->runtime))
		return 0;
	for (size_t i = 0; i < launch->mount_hosts.count; i++) {
		struct search search = { .crosses_mounts = launch->backend == BACKEND_LOCAL,
					 .err = err };

		path_format(search.path, "%s", launch->mount_hosts.items[i]);
		if (!launch_mount_is_writable(launch, i) &&
		    !landlock_suffices(launch, launch->mount_paths.items[i]) &&
		    search_in(&search, AT_FDCWD, launch->mount_hosts.items[i]) < 0)
			return -1;
	}
	return 0;
}

int mounts_check(const struct launch *launch, struct error *err)
{
	const struct guard guard = { launch, err };
	char *runner = FORMAT("%s", launch->runner_path);

	for (size_t i = 0; i < launch->mount_hosts.count; i++)
		if (sources_add(SOURCE_MOUNT, launch->mount_hosts.items[i], err) < 0)
			return -1;
	/* Cordon's own programs too: the next launch would run whatever a job had put there. */
	if ((*runner == '/' && protect_real(&guard, dirname(runner), AS_DIRECTORY) < 0) ||
	    git_cover(&guard) < 0)
		return -1;
	return cover_sockets(launch, err);
}

void mounts_release(const struct launch *launch)
{
	placeholders_release();
	disk_release(launch);
}
