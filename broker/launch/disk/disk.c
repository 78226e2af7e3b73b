#include "broker/launch/disk/disk.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* After sys/mount.h, which in some C libraries clashes with it otherwise. */
#include <linux/fs.h>

#include "broker/launch/directory.h"
#include "broker/launch/disk/ext4.h"
#include "broker/launch/disk/kept.h"
#include "broker/launch/disk/loop.h"
#include "broker/launch/launcher.h"
#include "common/wire/scratch.h"
#include "common/wire/state_dir.h"

static struct volume {
	enum space space;
	uint64_t bytes;
	bool is_kept;
	char base[PATH_MAX]; /* which holds its directories */
} volumes[2];
static size_t volume_count, mount_count;
static struct directories directories;

static char disk_dir[PATH_MAX];
static bool has_disk_dir;
static int kept_directory = -1, kept_root = -1;

static const char *key_of(enum space space)
{
	return space == SPACE_DISK ? "disk" : "tmp";
}

/* A writable root lies in SPACE_DISK, even if a mount hides /workspace. */
static int add_volume(struct launch *launch, enum space space)
{
	if (!(launch->limits.on_disk & space) ||
	    !(directories_use(&directories, space) ||
	      (space == SPACE_DISK && launch->has_writable_root)))
		return 0;

	struct volume *volume = &volumes[volume_count++];

	*volume = (struct volume){ space, scratch_size(&launch->limits, space),
				   space == SPACE_DISK && *launch->workspace_id };

	int result = volume->is_kept && geteuid() != 0
			     ? path_format(volume->base, "%s/%s", launch->workspaces_dir,
					   launch->workspace_id)
			     : path_format(volume->base, "%s/%s", disk_dir, key_of(space));

	for (size_t i = 0; i < directories.count; i++)
		if (directories.items[i].space == space)
			launch_add_mount(launch,
					 FORMAT("%s/%s", volume->base, directories.items[i].name),
					 directories.items[i].path, true);
	return result;
}

int disk_add_mounts(struct launch *launch, struct error *err)
{
	const struct launch asked = *launch;
	const char *parent = disk_dirs_parent(launch);
	char real[PATH_MAX];

	if (!asked.limits.on_disk)
		return 0;

	/* A mount's source can have no link in it, and TMPDIR may. */
	int failed = path_format(disk_dir, "%s/%s" DISK_DIR_SUFFIX,
				 realpath(parent, real) ?: parent, LAUNCH_NAME(launch));

	directories = directories_of_launch(&asked);
	*launch = launch_without_mounts(&asked);
	failed |= add_volume(launch, SPACE_DISK);
	failed |= add_volume(launch, SPACE_TMP);
	mount_count = launch->mount_paths.count;
	for (size_t i = 0; i < asked.mount_hosts.count; i++)
		launch_add_mount(launch, asked.mount_hosts.items[i], asked.mount_paths.items[i],
				 launch_mount_is_writable(&asked, i));
	return failed ? error_sys(err, "find room in %s", parent) : 0;
}

size_t disk_mount_count(void)
{
	return mount_count;
}

const char *disk_of(enum space space)
{
	for (size_t i = 0; i < volume_count; i++)
		if (volumes[i].space == space)
			return volumes[i].base;
	return NULL;
}

int disk_make_directories(int parent, const struct directories *all, enum space space, uint64_t uid,
			  uint64_t gid, struct error *err)
{
	for (const struct directory *each = all->items; each < all->items + all->count; each++)
		if (each->space == space &&
		    ((mkdirat(parent, each->name, each->mode) < 0 && errno != EEXIST) ||
		     fchownat(parent, each->name, (uid_t)uid, (gid_t)gid, AT_SYMLINK_NOFOLLOW) <
			     0 ||
		     fchmodat(parent, each->name, each->mode, 0) < 0))
			return error_sys(err, "make the directory for %s", each->path);
	return 0;
}

static int provide_directory(const struct volume *volume, const struct launch *launch,
			     struct error *err)
{
	/* To a rootless Docker, 0 is this user. */
	if (launch->uid != geteuid() && launch->uid != 0)
		return error_set(err, ERR_UNAVAILABLE,
				 "only root can give a directory to uid %" PRIu64
				 "; give the profile `user: %u`",
				 launch->uid, geteuid());

	AUTO_FD int base = open(volume->base, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return base < 0 ? error_sys(err, "open %s", volume->base)
			: disk_make_directories(base, &directories, volume->space, (uid_t)-1,
						(gid_t)-1, err);
}

/* It has no name, so its space is freed with its last mount, even if we are killed. */
static int open_scratch_image(const struct volume *volume, struct error *err)
{
	const char *path = FORMAT("%s/" WORKSPACE_IMAGE, disk_dir);
	AUTO_FD int image = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (image < 0 || unlink(path) < 0)
		return error_sys(err, "make %s", path);
	return ext4_format(image, volume->bytes, false, err) < 0 ? -1 : fd_take(&image);
}

static int prepare_kept(int mount, const struct volume *volume, const struct launch *launch,
			struct error *err)
{
	if ((kept_root = openat(mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
		return error_sys(err, "open the image's root");
	if (kept_require(kept_directory, mount, WORKSPACE_FILES, err) < 0 ||
	    disk_make_directories(mount, &directories, volume->space, WORKSPACE_OWNER,
				  WORKSPACE_OWNER, err) < 0)
		return -1;
	return loop_map_owner(mount, WORKSPACE_OWNER, launch, err);
}

static int provide_image(const struct volume *volume, const struct launch *launch,
			 struct error *err)
{
	AUTO_FD int image = volume->is_kept ? kept_open_image(kept_directory, volume->bytes, err)
					    : open_scratch_image(volume, err);

	if (image < 0 || ext4_reserve(image, volume->bytes, err) < 0)
		return -1;

	AUTO_FD int mount = loop_mount(image, volume->is_kept, err);

	if (mount < 0 ||
	    (volume->is_kept ? prepare_kept(mount, volume, launch, err)
			     : disk_make_directories(mount, &directories, volume->space,
						     launch->uid, launch->gid, err)) < 0)
		return -1;
	if (move_mount(mount, "", AT_FDCWD, volume->base, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return error_sys(err, "mount the image at %s", volume->base);
	return 0;
}

static int provide(const struct volume *volume, const struct launch *launch, struct error *err)
{
	if (volume->is_kept && (kept_directory = kept_open(launch, err)) < 0)
		return -1;
	if (path_is_within(volume->base, disk_dir) && mkdir(volume->base, 0700) < 0)
		return error_sys(err, "make %s", volume->base);
	if ((geteuid() == 0 ? provide_image : provide_directory)(volume, launch, err) < 0)
		return -1;
	return volume->is_kept ? kept_note_made(kept_directory, kept_root, err) : 0;
}

int disk_provide(struct launch *launch, struct error *err)
{
	if (disk_add_mounts(launch, err) < 0)
		return -1;
	if (!volume_count)
		return 0;
	if ((*launch->workspaces_dir && mkdir(launch->workspaces_dir, 0700) < 0 &&
	     errno != EEXIST) ||
	    mkdir(disk_dir, 0700) < 0)
		return error_sys(err, "make %s", disk_dir);
	has_disk_dir = true;
	/* Only an engine needs the mounts to be the host's. */
	if (geteuid() == 0 && launch->backend == BACKEND_LOCAL &&
	    (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0))
		return error_sys(err, "make a mount namespace");
	for (size_t i = 0; i < volume_count; i++)
		if (provide(&volumes[i], launch, err) < 0)
			return error_prefix(err, "%s",
					    volumes[i].space == SPACE_DISK ? SANDBOX_WORKSPACE
									   : SANDBOX_TMP);
	return 0;
}

void disk_withdraw(void)
{
	struct error tried_again_later;

	if (has_disk_dir && geteuid() == 0)
		has_disk_dir = directory_remove(disk_dir, &tried_again_later) < 0;
}

void disk_release(const struct launch *launch)
{
	struct error trouble;

	if (has_disk_dir && directory_remove(disk_dir, &trouble) < 0)
		launcher_left_behind(disk_dir, trouble.message);
	/* A stopped workspace takes from the host only what it holds. */
	if (kept_root >= 0 && syncfs(kept_root) == 0)
		ioctl(kept_root, FITRIM, &(struct fstrim_range){ .len = UINT64_MAX });
	fd_close(&kept_root);
	kept_release(launch);
}
