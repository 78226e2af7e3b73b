/* What is in a layer is hostile, so only the kernel looks at it. */
#include "broker/launch/local/snapshot.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "broker/launch/disk/disk.h"
#include "broker/launch/local/layout.h"
#include "common/base/tree.h"

#define STAGE_SNAPSHOTS STAGE "/snapshots"

static int open_directory(int dir, const char *path)
{
	return open_resolving(dir, path, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
}

int snapshot_open(struct snapshot *snapshot, const struct launch *launch, int owners,
		  struct error *err)
{
	*snapshot = (struct snapshot){ launch, -1, { -1, -1 } };
	for (enum space space = SPACE_DISK; space <= SPACE_TMP; space++)
		if (disk_of(space) && (snapshot->disks[space == SPACE_TMP] =
					       open_directory(AT_FDCWD, disk_of(space))) < 0)
			return error_sys(err, "open %s", disk_of(space));
	if (launch->layers.count &&
	    ((snapshot->store = tree_clone(AT_FDCWD, SNAPSHOTS_PATH(launch))) < 0 ||
	     tree_map_owners(snapshot->store, owners) < 0))
		return error_sys(err, "snapshot: mount %s", SNAPSHOTS_PATH(launch));
	return 0;
}

/* Down to the first that is whole, which leaves out what the overlay had too. */
static int add_layers(const struct snapshot *snapshot, const char *name, struct overlay *overlay,
		      struct error *err)
{
	const struct strings *ids = &snapshot->launch->layers;
	int found[SNAPSHOT_LAYERS_MAX];
	size_t count = 0;
	bool is_whole = false;

	for (size_t i = 0; i < ids->count && !is_whole; i++) {
		AUTO_FD int layer = open_directory(snapshot->store,
						   FORMAT("%s/" SNAPSHOT_LAYER, ids->items[i]));
		int part = layer < 0 ? -1 : open_directory(layer, name);

		if (layer >= 0 && part < 0 && errno == ENOENT)
			is_whole = (part = open_directory(layer,
							  FORMAT("%s" WHOLE_SUFFIX, name))) >= 0;
		if (part >= 0)
			found[count++] = part;
		else if (layer < 0 || errno != ENOENT)
			return error_sys(err, "snapshot: open %s/%s",
					 SNAPSHOTS_PATH(snapshot->launch), ids->items[i]);
	}
	if (is_whole)
		overlay->count = 0;
	while (count)
		overlay->layers[overlay->count++] = found[--count];
	return 0;
}

/* The kernel ties these to inodes' numbers, which a backup or a new size does not keep. */
static void forget_last_mount(const struct overlay *overlay)
{
	removexattr(FORMAT("/proc/self/fd/%d", overlay->upper), "trusted.overlay.origin");
	removexattr(FORMAT("/proc/self/fd/%d/index", overlay->work), "trusted.overlay.upper");
}

static int mount_directory(const struct snapshot *snapshot, const struct directory *directory,
			   const char *name, struct part *part, struct error *err)
{
	static struct overlay overlay;
	const char *point = FORMAT(STAGE "/%s", name);
	bool is_kept = *snapshot->launch->workspace_id;

	overlay = (struct overlay){ .is_kept = is_kept, .keeps_links = true };
	if (add_layers(snapshot, name, &overlay, err) < 0)
		return -1;
	if (!directory)
		return !overlay.count || is_kept ? 0
						 : error_set(err, ERR_CONFLICT, SNAPSHOT_IS_HIDDEN,
							     snapshot_part_title(name));
	if ((overlay.disk = snapshot->disks[directory->space == SPACE_TMP]) < 0)
		overlay.disk = open_directory(AT_FDCWD, STAGE_OF(directory->space));
	if ((part->changes = open_directory(overlay.disk, name)) < 0)
		return error_sys(err, "open the directory for %s", directory->path);
	if (!overlay.count)
		return 0;
	if (overlay_add_upper(&overlay, name) < 0 || mkdir(point, 0700) < 0)
		return error_sys(err, "snapshot: make room for %s", directory->path);
	if (is_kept)
		forget_last_mount(&overlay);
	if (overlay_mount(&overlay, NULL, point, err) < 0)
		return -1;
	/* The kernel makes none where the layers' file system cannot have one. */
	part->index = open_directory(overlay.work, "index");
	if ((part->whole = open_directory(AT_FDCWD, point)) < 0)
		return error_sys(err, "snapshot: mount %s", directory->path);
	return 0;
}

int snapshot_mount(const struct snapshot *snapshot, const struct directories *directories,
		   struct overlay *root, struct parts *parts, struct error *err)
{
	/* An overlay takes only what is mounted in its own namespace. */
	if (snapshot->store >= 0 && (mkdir(STAGE_SNAPSHOTS, 0700) < 0 ||
				     tree_attach(snapshot->store, AT_FDCWD, STAGE_SNAPSHOTS) < 0))
		return error_sys(err, "snapshot: mount its layers");
	for (size_t i = 0; i < PART_ROOT; i++)
		if (mount_directory(snapshot, directories_find(directories, part_names[i]),
				    part_names[i], &parts->items[i], err) < 0)
			return -1;
	parts->items[PART_ROOT].changes = root->upper;
	return root->upper < 0 ? 0 : add_layers(snapshot, WORKSPACE_ROOT, root, err);
}
