#include "broker/launch/vm/disks.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "broker/launch/directory.h"
#include "broker/launch/disk/ext4.h"
#include "broker/launch/disk/kept.h"
#include "broker/launch/docker/engine.h"

#define SAVE_TIMEOUT_MS (2 * MINUTE_MS)

static bool is_in_memory(const char *path)
{
	struct statfs fs;

	return statfs(path, &fs) == 0 && fs.f_type == TMPFS_MAGIC;
}

/* It has no name, so its space is freed when QEMU ends, even if we are killed. */
static int open_nameless(const struct launch *launch, struct error *err)
{
	if (*launch->workspaces_dir && mkdir(launch->workspaces_dir, 0700) < 0 && errno != EEXIST)
		return error_sys(err, "make %s", launch->workspaces_dir);

	/* On a tmpfs, as /tmp often is, it would be memory that no limit counts. */
	const char *directory =
		is_in_memory(disk_dirs_parent(launch)) ? "/var/tmp" : disk_dirs_parent(launch);

	if (is_in_memory(directory))
		return error_set(err, ERR_UNAVAILABLE, "a VM's disk cannot be in memory, as %s is",
				 disk_dirs_parent(launch));

	int file = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	return file < 0 ? error_sys(err, "make a file in %s", directory) : file;
}

int disks_open_own(const struct launch *launch, struct error *err)
{
	AUTO_FD int disk = -1;
	int kept_directory;

	if (!*launch->workspace_id) {
		if ((disk = open_nameless(launch, err)) < 0 ||
		    ext4_format(disk, launch->limits.disk, false, err) < 0 ||
		    ext4_reserve(disk, launch->limits.disk, err) < 0)
			return -1;
	} else if ((kept_directory = kept_open(launch, err)) < 0 ||
		   (disk = kept_open_vm_disk(kept_directory, launch->limits.disk, err)) < 0 ||
		   kept_note_made(kept_directory, -1, err) < 0) {
		return -1;
	}
	return fd_take(&disk);
}

static int copy_archive(struct engine_reply *reply, int file, uint64_t most, struct error *err)
{
	int more;

	while ((more = engine_copy_some(reply, file, err)) > 0) {
		if ((uint64_t)lseek(file, 0, SEEK_CUR) > most)
			return error_set(err, ERR_UNAVAILABLE, "the images are larger than `disk`");
		if (ext4_require_room(file, MIB, err) < 0)
			return -1;
		launcher_still_working("still copying the images to preload");
	}
	return more;
}

static int save_images(const struct engine *engine, const struct launch *launch, int file,
		       struct error *err)
{
	const struct strings images = launch->vm.preload;
	AUTO_BUFFER struct buffer path = { 0 };
	AUTO_REPLY struct engine_reply reply = { .fd = -1 };
	int failed = 0;

	for (size_t i = 0; i < images.count; i++)
		failed |= buffer_printf(&path, "%snames=%s", i ? "&" : "/images/get?",
					images.items[i]);
	if (failed | buffer_append(&path, "", 1))
		return error_no_memory(err);

	const struct engine_request request = { "GET", (const char *)buffer_bytes(&path),
						.interruptible = true,
						.timeout_ms = SAVE_TIMEOUT_MS };

	if (engine_open(engine, request, &reply, err) < 0)
		return -1;
	return engine_succeeded(reply.status) ? copy_archive(&reply, file, launch->limits.disk, err)
					      : engine_refusal(&reply, err);
}

int disks_open_preload(const struct launch *launch, struct error *err)
{
	AUTO_FD int file = open_nameless(launch, err);
	AUTO_ENGINE struct engine engine = { 0 };

	if (file < 0)
		return -1;
	if (engine_init(&engine, launch, err) < 0 || save_images(&engine, launch, file, err) < 0)
		return error_prefix(err, "preload");

	int read_only = open(FORMAT("/proc/self/fd/%d", file), O_RDONLY | O_CLOEXEC);

	return read_only < 0 ? error_sys(err, "preload") : read_only;
}
