#include "runner/reset/reset.h"

#include <fcntl.h>
#include <mntent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include "runner/confine/usage.h"
#include "runner/jobs/linger.h"
#include "runner/reset/kernel.h"
#include "runner/reset/tree.h"

static bool is_prepared;
static struct error prepare_error = { .message = "no reset was planned" };

#define OWN_MOUNTS_MAX 64

/* The file systems that are the sandbox's own, and that a job can change. */
static struct own_mount {
	struct tree tree;
	bool holds_files; /* otherwise the kernel fills it, and a job can at most change a mode */
	struct statfs free_space;
} own_mounts[OWN_MOUNTS_MAX];
static size_t own_count;

static int add_own(const char *path, bool holds_files, struct error *err)
{
	struct own_mount *own = &own_mounts[own_count];
	struct stat status;
	struct statfs fs;

	/* What we cannot reach, no job can. A mount may also lie hidden under a read-only one. */
	if (stat(path, &status) < 0 || statfs(path, &fs) < 0 || (fs.f_flags & ST_RDONLY) ||
	    S_ISCHR(status.st_mode) ||
	    (holds_files && status.st_uid != geteuid() && access(path, W_OK) < 0))
		return 0;
	for (size_t i = 0; i < own_count; i++)
		if (own_mounts[i].tree.device == status.st_dev)
			return 0;
	if (own_count++ == OWN_MOUNTS_MAX)
		return error_set(err, ERR_UNAVAILABLE, "there are too many mounts");
	own->holds_files = holds_files;
	own->free_space = fs;
	if (tree_note(&own->tree, path) < 0)
		return error_sys(err, "look through %s", path);
	if (holds_files && tree_has_files(&own->tree))
		return error_set(err, ERR_UNAVAILABLE, "%s did not start empty", path);
	return 0;
}

/* The table of mounts has real paths, and the policy's may pass through a link. */
static int add_mount(const struct mntent *mount, const struct setup *setup, struct error *err)
{
	bool holds_files = streq(mount->mnt_type, "tmpfs") || streq(mount->mnt_type, "mqueue");
	const char *path = mount->mnt_dir;
	char real[PATH_MAX];
	bool is_within = false;

	if (!hasmntopt(mount, "rw") || (!holds_files && !streq(mount->mnt_type, "devpts")))
		return 0;
	for (size_t i = 0; i < setup->writable_mounts.count; i++) {
		if (!realpath(setup->writable_mounts.items[i], real))
			return error_sys(err, "find %s", setup->writable_mounts.items[i]);
		if (streq(path, real))
			return 0;
		is_within |= path_is_within(path, real);
	}
	/* It may be the host's, which must be kept, or an image's volume, which must not. */
	return is_within ? error_set(err, ERR_UNAVAILABLE, "%s lies in a writable mount", path)
			 : add_own(path, holds_files, err);
}

/* Notes what each holds now. The policy's mounts are the host's, and are never touched. */
static int note_mounts(const struct setup *setup, struct error *err)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	bool shows_queues = false;
	int result = 0;

	if (!table)
		return error_sys(err, "read /proc/self/mounts");
	for (const struct mntent *mount; result == 0 && (mount = getmntent(table));) {
		shows_queues |= streq(mount->mnt_type, "mqueue") && hasmntopt(mount, "rw");
		result = add_mount(mount, setup, err);
	}
	endmntent(table);
	if (result == 0 && !shows_queues)
		return error_set(err, ERR_UNAVAILABLE, "POSIX message queues cannot be listed");
	return result;
}

/* The counts also show a file that has no name, and that something still holds. */
static bool has_same_free_space(const struct own_mount *own)
{
	struct statfs now;

	return fstatfs(own->tree.root, &now) == 0 && now.f_bfree == own->free_space.f_bfree &&
	       now.f_ffree == own->free_space.f_ffree;
}

static int restore_mounts(struct error *err)
{
	for (const struct own_mount *own = own_mounts; own < own_mounts + own_count; own++) {
		if (own->holds_files)
			tree_restore(&own->tree);
		/* Our working directory may have been removed, and would still use an inode. */
		if (fchdir(own->tree.root) < 0 || !tree_is_as_noted(&own->tree) ||
		    !has_same_free_space(own))
			return error_set(err, ERR_UNAVAILABLE, "%s is not as it was",
					 own->tree.path);
	}
	return 0;
}

void reset_prepare(const struct setup *setup)
{
	is_prepared = getpid() == 1 && kernel_prepare(&prepare_error) == 0 &&
		      note_mounts(setup, &prepare_error) == 0;
}

/* The kernel signals them all under one lock, so no fork gets past it. */
static int end_processes(struct error *err)
{
	if (kill(-1, SIGKILL) < 0 && errno == ESRCH)
		return 0;
	while (waitpid(-1, NULL, __WALL) > 0)
		;
	/* Such as one that the engine's owner has put here. */
	if (kill(-1, 0) == 0 || errno != ESRCH)
		return error_set(err, ERR_UNAVAILABLE, "a process is left");
	return 0;
}

int reset_run(struct error *err)
{
	if (!is_prepared) {
		*err = prepare_error;
		return -1;
	}
	if (end_processes(err) < 0)
		return -1;
	if (usage_hits().oom_kills)
		return error_set(err, ERR_UNAVAILABLE, "a process was killed at the memory limit");
	linger_drop_all();
	return kernel_reset(err) < 0 ? -1 : restore_mounts(err);
}
