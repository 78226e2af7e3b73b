#include "broker/launch/local/root.h"

#include <libgen.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>

#include "broker/launch/disk/disk.h"
#include "broker/launch/local/overlay.h"
#include "broker/launch/local/snapshot.h"
#include "common/base/capabilities.h"
#include "common/base/tree.h"
#include "common/wire/identity.h"

#define STAGE_BLANK STAGE "/blank"

/* What it takes to finish a root, once the pieces that are ours are in place. */
#define BUILDERS_CAPABILITIES (CAPABILITY(SYS_ADMIN) | CAPABILITY(DAC_OVERRIDE))

/* Where a piece that follows links waits for the rest of the root. */
#define WAITING_PLACE(index) FORMAT(STAGE "/%zu", (index))

static int own_new_files(const struct launch *launch)
{
	if (geteuid() != 0)
		return 0;
	setfsgid((gid_t)launch->gid);
	setfsuid((uid_t)launch->uid);
	return setfsuid((uid_t)-1) == (int)launch->uid ? 0 : -1;
}

const char *root_host_name(const struct launch *launch)
{
	return launch_keeps_root(launch) ? launch->workspace_id : launch->id;
}

int root_refuse_mount(const char *path, struct error *err)
{
	error_sys(err, "mount %s", path);
	return err->errnum == ENOSYS
		       ? error_append(err, "; the local backend needs Linux 5.12 or later")
		       : -1;
}

/*
 * A copy of the source's mounts as they are now, so that one of /tmp or / cannot take in the stage.
 * The launcher has refused links in a profile's mounts; this closes the time since it looked.
 */
static int open_source(const struct piece *piece, int owners, struct error *err)
{
	bool is_mount = piece->kind == PIECE_MOUNT;
	AUTO_FD int found = is_mount ? source_open(AT_FDCWD, piece->source, O_PATH) : -1;
	int tree = !is_mount   ? tree_clone(AT_FDCWD, piece->source)
		   : found < 0 ? -1
			       : tree_clone(found, "");

	if (tree < 0 || (piece->flags && tree_restrict(tree, "", piece->flags) < 0))
		return root_refuse_mount(piece->source, err);
	if (!is_mount || owners < 0 || piece->mount < disk_mount_count() ||
	    tree_map_owners(tree, owners) == 0)
		return tree;
	root_refuse_mount(piece->source, err);
	return error_append(err, "; to give `user`'s files to the jobs' root takes a file system "
				 "with id-mapped mounts");
}

static mode_t type_of(const struct piece *piece, int source)
{
	struct stat status;

	if (piece->kind == PIECE_LINK)
		return S_IFLNK;
	if (piece->kind == PIECE_TEXT || piece->kind == PIECE_OWN_DEVICE)
		return S_IFREG;
	return source >= 0 && fstat(source, &status) == 0 && !S_ISDIR(status.st_mode) ? S_IFREG
										      : S_IFDIR;
}

static int make_one(int dir, const char *path, mode_t type, const char *target)
{
	if (S_ISLNK(type))
		return symlinkat(target, dir, path);
	return S_ISDIR(type) ? mkdirat(dir, path, 0755) : mknodat(dir, path, S_IFREG | 0644, 0);
}

/* For a path of our own, which has no link in it. */
static int make_with_parents(const char *path, mode_t type, const char *target)
{
	if (make_one(AT_FDCWD, path, type, target) == 0 || errno == EEXIST)
		return 0;
	if (make_with_parents(dirname(FORMAT("%s", path)), S_IFDIR, "") < 0)
		return -1;
	return make_one(AT_FDCWD, path, type, target);
}

static int open_in(int root, const char *path)
{
	return open_resolving(root, path, O_PATH, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

/* Follows links as a job would, so none leads out of the root. */
static int open_or_make_in(int root, const char *path, mode_t type)
{
	int fd = open_in(root, path);

	if (fd >= 0 || errno != ENOENT)
		return fd;

	AUTO_FD int parent = open_or_make_in(root, dirname(FORMAT("%s", path)), S_IFDIR);

	return parent < 0 || make_one(parent, strrchr(path, '/') + 1, type, "") < 0
		       ? -1
		       : open_in(root, path);
}

/* The path in the sandbox, which has no link in it. It is empty for the root. */
static int find_real_path(int root, int fd, char real[static PATH_MAX])
{
	char top[PATH_MAX] = "", whole[PATH_MAX] = "";

	if (readlink(FORMAT("/proc/self/fd/%d", root), top, sizeof(top) - 1) < 0 ||
	    readlink(FORMAT("/proc/self/fd/%d", fd), whole, sizeof(whole) - 1) < 0)
		return -1;
	return path_format(real, "%s", after_prefix(whole, top) ?: "");
}

/*
 * A read-only root must have the mount point already, so that goes into the top layer: where the
 * path leads, and not over a link such as /lib. Returns whether it was missing.
 */
static bool provide_point(int root, const char *path, mode_t type)
{
	AUTO_FD int top = open(STAGE_TOP, O_PATH | O_CLOEXEC);
	AUTO_FD int found = -1;
	char *known = FORMAT("%s", path), real[PATH_MAX] = "";

	while ((found = open_in(root, known)) < 0 && *known)
		*strrchr(known, '/') = '\0';
	if (streq(known, path) || (*known && find_real_path(root, found, real) < 0))
		return false;

	/* If this fails, the mount does, and says why. */
	AUTO_FD int made = open_or_make_in(top, FORMAT("%s%s", real, path + strlen(known)), type);

	return made >= 0;
}

static int mount_base(const struct layout *layout, const struct overlay *overlay, struct error *err)
{
	if (overlay->count && overlay_mount(overlay, STAGE_TOP, STAGE_ROOT, err) == 0)
		return 0;
	/* Only an image needs overlayfs. Without it the host's programs lack some settings. */
	if (layout->layers)
		return -1;

	AUTO_FD int top = tree_clone(AT_FDCWD, STAGE_TOP);

	if (top < 0 || tree_restrict(top, "", MS_RDONLY) < 0 ||
	    tree_attach(top, AT_FDCWD, STAGE_ROOT) < 0)
		return root_refuse_mount("/", err);
	return 0;
}

/* While nothing is mounted in the root, so that our rights over files cannot reach the host's. */
static int provide_points(const struct layout *layout, const int *sources,
			  const struct overlay *overlay, bool is_writable, struct error *err)
{
	AUTO_FD int root = open(STAGE_ROOT, O_PATH | O_CLOEXEC);
	bool has_changed = false;

	for (size_t i = 0; i < layout->piece_count; i++) {
		const struct piece *piece = &layout->pieces[i];

		if (piece->follows_links && is_writable)
			fd_close(&(int){
				open_or_make_in(root, piece->path, type_of(piece, sources[i])) });
		else if (piece->follows_links)
			has_changed |= provide_point(root, piece->path, type_of(piece, sources[i]));
	}
	/* An overlay does not see a change to its layers, so a new one goes over it. */
	return has_changed && overlay->count ? mount_base(layout, overlay, err) : 0;
}

/* All by descriptors, since another sandbox's job may be moving things about. */
static int mount_cover(const struct source *cover, int mount, const char *below)
{
	AUTO_FD int target = source_open(mount, below + 1, O_PATH);
	AUTO_FD int tree = target < 0                   ? -1
			   : cover->kind == COVER_BLANK ? tree_clone(AT_FDCWD, STAGE_BLANK)
							: tree_clone(target, "");

	if (tree < 0 || (cover->kind != COVER_PIN && tree_restrict(tree, "", MS_RDONLY) < 0) ||
	    tree_attach(tree, target, "") < 0)
		return cover->kind == COVER_BLANK && errno == ENOENT ? 0 : -1;
	return 0;
}

static int mount_covers(const struct piece *piece, int mount, const struct launch *launch,
			struct error *err)
{
	const struct source *cover;

	for (size_t i = 0; piece->kind == PIECE_MOUNT && (cover = source_at(i)); i++) {
		const char *below = source_path_in(cover, launch, piece->mount);

		if (below && mount_cover(cover, mount, below) < 0)
			return error_sys(err, "guard %.700s", cover->host);
	}
	return 0;
}

/* On a tmpfs of its own, since the stage allows no device. */
static int copy_device(const char *source, const char *point)
{
	static const char node[] = STAGE "/own/device";
	struct stat status;

	if (stat(source, &status) < 0 || mkdir(STAGE "/own", 0700) < 0 ||
	    mount("tmpfs", STAGE "/own", "tmpfs", MS_NOSUID, "size=4k,nr_inodes=2") < 0 ||
	    mknod(node, S_IFCHR | 0600, status.st_rdev) < 0)
		return -1;
	return mount(node, point, NULL, MS_BIND, NULL);
}

static int clone_from_image(const char *path)
{
	AUTO_FD int root = open(STAGE_ROOT, O_PATH | O_CLOEXEC);
	AUTO_FD int found = open_resolving(root, path, O_PATH | O_DIRECTORY,
					   RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);

	return found < 0 ? -1 : tree_clone(found, "");
}

static int mount_piece(const struct piece *piece, int source, const char *point)
{
	if (piece->kind == PIECE_LINK || piece->kind == PIECE_TEXT)
		return 0;
	if (piece->kind == PIECE_OWN_DEVICE)
		return copy_device(piece->source, point);
	if (piece->kind == PIECE_FILE_SYSTEM)
		return mount(piece->type, point, piece->type, piece->flags, piece->source);
	if (source < 0 &&
	    ((source = piece->kind == PIECE_IMAGES ? clone_from_image(piece->source)
						   : tree_clone(AT_FDCWD, piece->source)) < 0 ||
	     tree_restrict(source, "", piece->flags) < 0))
		return -1;
	return tree_attach(source, AT_FDCWD, point);
}

/* The directories of one space are on one tmpfs, so that they share its size. */
static int mount_space(const struct launch *launch, enum space space, struct error *err)
{
	const struct directories directories = directories_of_launch(launch);
	const char *top = STAGE_OF(space);

	if (!directories_use(&directories, space) &&
	    !(space == SPACE_DISK && launch->has_writable_root && !disk_of(SPACE_DISK)))
		return 0;
	if (mkdir(top, 0700) < 0 || mount("tmpfs", top, "tmpfs", MS_NOSUID | MS_NODEV,
					  scratch_options(scratch_size(&launch->limits, space),
							  launch->uid, launch->gid, 0700)
						  .text) < 0)
		return root_refuse_mount("its scratch space", err);

	AUTO_FD int parent = open(top, O_PATH | O_CLOEXEC);

	return disk_make_directories(parent, &directories, space, (uid_t)-1, (gid_t)-1, err);
}

/* All mount points are made before any mount, so that none is made on the host. */
static int fill_stage(const struct layout *layout, const int *sources, struct error *err)
{
	if (mount("tmpfs", STAGE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755") < 0 ||
	    mknod(STAGE_BLANK, S_IFREG | 0444, 0) < 0 || mkdir(STAGE_ROOT, 0755) < 0 ||
	    make_with_parents(STAGE_TOP "/etc", S_IFDIR, "") < 0)
		return error_sys(err, "mount a tmpfs in a new namespace");
	for (size_t i = 0; i < layout->piece_count; i++) {
		const struct piece *piece = &layout->pieces[i];
		const char *place = piece->follows_links ? WAITING_PLACE(i)
							 : FORMAT(STAGE_TOP "%s", piece->path);

		if (make_with_parents(place, type_of(piece, sources[i]), piece->source) < 0 ||
		    (piece->kind == PIECE_TEXT &&
		     file_write_text(AT_FDCWD, place, piece->source) < 0))
			return root_refuse_mount(piece->path, err);
	}
	return 0;
}

/* With no image, the accounts are those that every Debian system starts with. */
static void read_accounts(const struct layout *layout, const struct overlay *overlay,
			  enum identity_file file, struct buffer *list)
{
	if (layout->layers) {
		overlay_read(overlay, identity_paths[file], ACCOUNT_LIST_BYTES_MAX, list);
		return;
	}

	AUTO_FD int standard = open(FORMAT("/usr/share/base-passwd/%s.master", identity_name(file)),
				    O_RDONLY | O_CLOEXEC);

	if (standard >= 0 && read_all(standard, list, ACCOUNT_LIST_BYTES_MAX) < 0)
		buffer_done(list);
}

static int write_identity(const struct layout *layout, const struct overlay *overlay,
			  const struct launch *launch, struct error *err)
{
	struct buffer accounts[ACCOUNT_LISTS] = { 0 };
	const struct identity_facts facts = { launch->uid,
					      launch->gid,
					      launch->limits.millicpus,
					      directories_of_launch(launch).home,
					      root_host_name(launch),
					      accounts };
	int failed = 0;

	/* Where jobs can add accounts, they have the image's files. */
	for (enum identity_file file = launch->has_writable_root ? ACCOUNT_LISTS : 0;
	     !failed && file < IDENTITY_FILES; file++) {
		if (file < ACCOUNT_LISTS)
			read_accounts(layout, overlay, file, &accounts[file]);
		failed = identity_write_one(file == IDENTITY_CPUS ? STAGE : STAGE_TOP "/etc", file,
					    &facts, err);
	}
	for (size_t i = 0; i < ACCOUNT_LISTS; i++)
		buffer_done(&accounts[i]);
	return failed;
}

/* Where a snapshot has files, a copy of their overlay; so the part itself never has a mount in it.
 */
static int take_overlays(const struct layout *layout, const struct parts *parts, int *sources,
			 struct error *err)
{
	for (size_t part = 0; part < PART_ROOT; part++) {
		const struct directory *directory =
			directories_find(&layout->directories, part_names[part]);
		int overlay = parts->items[part].whole;

		for (size_t i = 0; overlay >= 0 && i < layout->piece_count; i++)
			if (streq(layout->pieces[i].path, directory->path) &&
			    (sources[i] = tree_clone(overlay, "")) < 0)
				return root_refuse_mount(directory->path, err);
	}
	return 0;
}

int root_build(const struct layout *layout, const struct launch *launch, struct owners owners,
	       struct parts *parts, struct error *err)
{
	struct snapshot snapshot;
	const struct piece *pieces = layout->pieces;
	int sources[PIECES_MAX];
	struct overlay overlay;

	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return error_sys(err, "make its mounts private");
	/* All are opened first, since the stage hides whatever lies under it. */
	for (size_t i = 0; i < layout->piece_count; i++) {
		sources[i] = -1;
		if ((pieces[i].kind == PIECE_HOSTS || pieces[i].kind == PIECE_MOUNT) &&
		    (sources[i] = open_source(&pieces[i], owners.mounts, err)) < 0)
			return -1;
	}
	if (overlay_open(&overlay, launch, layout->layers, owners.layers, err) < 0 ||
	    snapshot_open(&snapshot, launch, owners.snapshot, err) < 0)
		return -1;
	overlay_open_directory(&overlay, layout->settings);
	/* What is made from here on is the jobs'. An overlay on their ids also needs a mounter with
	 * one. */
	if (own_new_files(launch) < 0)
		return error_sys(err, "make files as user %ju", (uintmax_t)launch->uid);
	if (fill_stage(layout, sources, err) < 0 || mount_space(launch, SPACE_DISK, err) < 0 ||
	    mount_space(launch, SPACE_TMP, err) < 0 ||
	    overlay_prepare(&overlay, launch, layout->layers, err) < 0 ||
	    snapshot_mount(&snapshot, &layout->directories, &overlay, parts, err) < 0 ||
	    write_identity(layout, &overlay, launch, err) < 0 ||
	    mount_base(layout, &overlay, err) < 0 ||
	    provide_points(layout, sources, &overlay, launch->has_writable_root, err) < 0 ||
	    take_overlays(layout, parts, sources, err) < 0)
		return -1;
	/* Now, while nothing is mounted in it. Only a snapshot that is flattened needs it. */
	if (launch->has_writable_root && launch->layers.count == SNAPSHOT_LAYERS_MAX)
		parts->items[PART_ROOT].whole = tree_clone(AT_FDCWD, STAGE_ROOT);
	for (size_t i = 0; i < layout->piece_count; i++) {
		if (mount_piece(&pieces[i], sources[i],
				pieces[i].follows_links
					? WAITING_PLACE(i)
					: FORMAT(STAGE_ROOT "%s", pieces[i].path)) < 0)
			return root_refuse_mount(pieces[i].path, err);
		if (mount_covers(&pieces[i], sources[i], launch, err) < 0)
			return -1;
	}

	int root = open(STAGE_ROOT, O_PATH | O_CLOEXEC);

	return root < 0 ? root_refuse_mount("/", err) : root;
}

/* One that is still missing lies in another mount, where only what a job could do is done. */
static int open_point(int root, const char *path, mode_t type)
{
	int point = capabilities_keep(BUILDERS_CAPABILITIES) < 0 ? -1 : open_in(root, path);

	if (point >= 0 || errno != ENOENT ||
	    capabilities_use(CAPABILITY(SYS_ADMIN), BUILDERS_CAPABILITIES) < 0)
		return point;
	return open_or_make_in(root, path, type);
}

/* The runner believes what it finds in /proc and /sys, and a link must not hide another mount. */
static int check_point(int root, int point, const char *path, struct error *err)
{
	char real[PATH_MAX];
	struct statx status;

	if (find_real_path(root, point, real) < 0 ||
	    statx(point, "", AT_EMPTY_PATH, 0, &status) < 0)
		return root_refuse_mount(path, err);
	if (path_is_within(real, "/proc") || path_is_within(real, "/sys") ||
	    (path_is_within(real, "/dev") && !after_prefix(real, SANDBOX_SHM "/")) ||
	    (!streq(real, path) && status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return error_set(err, ERR_DENIED,
				 "mount %.300s: it would cover the sandbox's own %.300s", path,
				 *real ? real : "/");
	return 0;
}

int root_enter(int root, const struct layout *layout, struct error *err)
{
	for (size_t i = 0; i < layout->piece_count; i++) {
		const struct piece *piece = &layout->pieces[i];

		if (!piece->follows_links)
			continue;

		AUTO_FD int tree = open(WAITING_PLACE(i), O_PATH | O_CLOEXEC);
		AUTO_FD int point =
			tree < 0 ? -1 : open_point(root, piece->path, type_of(piece, tree));

		if (point >= 0 && check_point(root, point, piece->path, err) < 0)
			return -1;
		if (point < 0 || tree_attach(tree, point, "") < 0)
			return root_refuse_mount(piece->path, err);
	}
	/* The old root is left mounted over the new. */
	if (capabilities_keep(BUILDERS_CAPABILITIES) < 0 || fchdir(root) < 0 ||
	    syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
		return error_sys(err, "enter the new root");
	return 0;
}
