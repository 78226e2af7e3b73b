#include "broker/launch/local/overlay.h"

#include "broker/launch/disk/disk.h"
#include "broker/launch/local/layout.h"
#include "common/base/tree.h"
#include "common/wire/state_dir.h"

#define STAGE_STORE STAGE "/store"

/* With the first, a job can rename a lower directory. With the second, an upper file is whole. */
#define UPPER_OPTIONS "redirect_dir=on,metacopy=off"

#define RESERVES 4
#define RESERVE(index) FORMAT(WORKSPACE_ROOT "-reserve-%d", (index))

static int open_directory(int dir, const char *path)
{
	return openat(dir, path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int refuse_writable(const char *step, struct error *err)
{
	error_sys(err, "%s", step);
	if (err->errnum == ENOSPC)
		return error_append(err, "; raise `disk`");
	return error_append(
		err, "; a writable root, a snapshot or an image with a USER needs Linux 5.19 or "
		     "later, and a state_dir on "
		     "a file system with id-mapped mounts, such as ext4, XFS or Btrfs");
}

int overlay_open(struct overlay *overlay, const struct launch *launch, const json_t *layers,
		 int owners, struct error *err)
{
	const char *store = LAYERS_PATH(launch);

	*overlay = (struct overlay){ .count = json_array_size(layers),
				     .disk = -1,
				     .upper = -1,
				     .work = -1,
				     .maps_owners = owners >= 0,
				     .is_kept = launch_keeps_root(launch) };
	if (!overlay->count)
		return 0;
	if ((overlay->store = open_directory(AT_FDCWD, store)) < 0)
		return error_sys(err, "open %s", store);
	if (overlay->maps_owners && ((overlay->store = tree_clone(overlay->store, "")) < 0 ||
				     tree_map_owners(overlay->store, owners) < 0))
		return refuse_writable("give the image's files to the sandbox's ids", err);
	if (launch->has_writable_root && disk_of(SPACE_DISK) &&
	    (overlay->disk = open_directory(AT_FDCWD, disk_of(SPACE_DISK))) < 0)
		return error_sys(err, "open %s", disk_of(SPACE_DISK));
	return 0;
}

void overlay_open_directory(struct overlay *overlay, const char *path)
{
	if (*path && (*overlay->layers = open_directory(AT_FDCWD, path)) >= 0)
		overlay->count = 1;
}

void overlay_read(const struct overlay *overlay, const char *path, size_t limit,
		  struct buffer *content)
{
	struct stat status;

	for (size_t i = overlay->count; i--;) {
		AUTO_FD int found = open_resolving(overlay->layers[i], path, O_PATH,
						   RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);

		if (found < 0 && errno == ENOENT)
			continue;
		if (found < 0 || fstat(found, &status) < 0 || !S_ISREG(status.st_mode))
			return;

		AUTO_FD int file = open(FORMAT("/proc/self/fd/%d", found), O_RDONLY | O_CLOEXEC);

		if (file < 0 || read_all(file, content, limit) < 0)
			buffer_done(content);
		return;
	}
}

static int provide_directory(int dir, const char *name)
{
	return mkdirat(dir, name, 0755) < 0 && errno != EEXIST ? -1 : open_directory(dir, name);
}

int overlay_add_upper(struct overlay *overlay, const char *name)
{
	overlay->upper = provide_directory(overlay->disk, name);
	overlay->work = overlay->upper < 0
				? -1
				: provide_directory(overlay->disk, FORMAT("%s" WORK_SUFFIX, name));
	return overlay->work < 0 ? -1 : 0;
}

/* On one file system with /workspace, so that one limit holds the two. */
static int prepare_upper(struct overlay *overlay)
{
	if (overlay->disk < 0 && (overlay->disk = open_directory(AT_FDCWD, STAGE_DISK)) < 0)
		return -1;
	return overlay_add_upper(overlay, WORKSPACE_ROOT);
}

int overlay_prepare(struct overlay *overlay, const struct launch *launch, const json_t *layers,
		    struct error *err)
{
	/* An overlay takes only what is mounted in its own namespace. */
	if (overlay->maps_owners && (mkdir(STAGE_STORE, 0700) < 0 ||
				     tree_attach(overlay->store, AT_FDCWD, STAGE_STORE) < 0))
		return error_sys(err, "mount the image's layers");
	for (size_t i = 0; i < json_array_size(layers); i++)
		if ((overlay->layers[i] = open_directory(
			     overlay->store, json_string_value(json_array_get(layers, i)))) < 0) {
			error_sys(err, "open layer %zu of the image", i + 1);
			return error_append(err,
					    "; the store is damaged, so pull or import it again");
		}
	return launch->has_writable_root && prepare_upper(overlay) < 0
		       ? refuse_writable("make room for the root", err)
		       : 0;
}

/*
 * The kernel makes a few files as it mounts an overlay. These hold room for them meanwhile, so that
 * a kept root that jobs have filled can start again, and be cleared.
 */
static void hold_room(const struct overlay *overlay)
{
	for (int i = 0; overlay->is_kept && i < RESERVES; i++)
		mkdirat(overlay->disk, RESERVE(i), 0700);
}

static void release_room(const struct overlay *overlay)
{
	for (int i = 0; overlay->is_kept && i < RESERVES; i++)
		unlinkat(overlay->disk, RESERVE(i), AT_REMOVEDIR);
}

/* The options must fit in a page, and jobs can read them, so each directory goes by its
 * descriptor's number. */
int overlay_mount(const struct overlay *overlay, const char *top, const char *point,
		  struct error *err)
{
	AUTO_BUFFER struct buffer options = { 0 };
	int failed = buffer_printf(&options, "lowerdir=%s", top ?: "");

	for (size_t i = overlay->count; i--;)
		failed |= buffer_printf(&options, "%s%d", top || i + 1 < overlay->count ? ":" : "",
					overlay->layers[i]);
	if (overlay->upper >= 0)
		failed |= buffer_printf(&options, ",upperdir=%d,workdir=%d,%s," UPPER_OPTIONS,
					overlay->upper, overlay->work,
					overlay->keeps_links ? "index=on,xino=auto" : "index=off");
	if (failed | buffer_append(&options, "", 1))
		return error_no_memory(err);
	release_room(overlay);
	if (chdir("/proc/self/fd") == 0 &&
	    mount("overlay", point, "overlay",
		  overlay->upper < 0 ? MS_NOSUID | MS_NODEV | MS_RDONLY : MS_NOSUID | MS_NODEV,
		  buffer_bytes(&options)) == 0) {
		hold_room(overlay);
		return 0;
	}
	if (overlay->upper >= 0)
		return refuse_writable(top ? "mount the image" : "mount the snapshot", err);
	error_sys(err, "mount the image");
	return error_append(err, "; that needs overlayfs (run: sudo modprobe overlay), and a "
				 "state_dir on a local file system");
}
