#include "runner/confine/mounts.h"

#include <inttypes.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/stat.h>

#include "runner/confine/delegate.h"
#include "runner/confine/landlock.h"
#include "runner/poller.h"
#include "runner/uplink.h"

/* The kernel marks it with POLLPRI when a mount changes. */
static int table = -1;
static struct arena texts;
static struct strings writable;
static ssize_t inner_count;

int mounts_confirm(char *const *marks, struct error *err)
{
	for (; *marks; marks++) {
		char *rest;
		uintmax_t device = strtoumax(*marks, &rest, 10);
		uintmax_t inode = strtoumax(rest + (*rest == ':'), &rest, 10);
		const char *path = rest + (*rest == ':');
		struct stat status;

		/* Even one that is closed to us, since whoever swapped it could open it later. */
		if (stat(path, &status) < 0)
			return error_sys(err, "mount %.200s", path);
		if (status.st_dev != device || status.st_ino != inode)
			return error_set(err, ERR_UNAVAILABLE,
					 "mount %.200s: it was replaced while the sandbox started, "
					 "or the engine sees other files",
					 path);
	}
	return 0;
}

/* The mounts that lie within writable ones. */
static ssize_t count_inner(void)
{
	FILE *all = setmntent("/proc/self/mounts", "re");
	ssize_t count = 0;

	if (!all)
		return -1;
	for (const struct mntent *mount; (mount = getmntent(all));)
		for (size_t i = 0; i < writable.count; i++)
			count += path_is_within(mount->mnt_dir, writable.items[i]) &&
				 !streq(mount->mnt_dir, writable.items[i]);
	endmntent(all);
	return count;
}

/* When the host replaces a file, the kernel drops what was mounted on it here. */
static void on_change(void *context UNUSED)
{
	struct error cause;

	if (count_inner() >= inner_count)
		return;
	error_set(
		&cause, ERR_UNAVAILABLE,
		"a read-only file within a writable mount, such as .git/config, was replaced from "
		"outside, which would have let jobs write it; if you trust them, mount its "
		"directory writable by its own name too");
	uplink_abandon(&cause);
}

/* The table of mounts has real paths, and the policy's may pass through a link. */
static int start_watching(struct strings paths)
{
	char real[PATH_MAX];

	if (!(writable.items = arena_alloc(&texts, paths.count, sizeof(*writable.items))))
		return -1;
	for (size_t i = 0; i < paths.count; i++)
		if (realpath(paths.items[i], real) &&
		    !(writable.items[writable.count++] = arena_printf(&texts, "%s", real)))
			return -1;
	table = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
	return table < 0 || (inner_count = count_inner()) < 0 ? -1 : 0;
}

int mounts_confine(const struct setup *setup, struct error *err)
{
	if (setup->writable_mounts.count && start_watching(setup->writable_mounts) < 0)
		return error_sys(err, "watch the mounts");
	return delegate_start(setup, err) < 0 ? -1 : landlock_confine(setup, err);
}

void mounts_watch(void)
{
	if (inner_count > 0)
		poller_watch(table, POLLPRI, on_change, NULL);
	delegate_watch();
}
