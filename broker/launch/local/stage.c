#include "broker/launch/local/stage.h"

#include <grp.h>
#include <libgen.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/process.h"
#include "common/wire/identity.h"

static int map_own_id(const char *file, unsigned id)
{
	return file_write_text(AT_FDCWD, file, FORMAT("%u %u 1", id, id));
}

/* An ordinary user needs a user namespace to mount in. Its capabilities end at the exec. */
static int enter_namespaces(struct error *err)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	if (uid != 0 && (unshare(CLONE_NEWUSER) < 0 ||
			 file_write_text(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
			 map_own_id("/proc/self/uid_map", uid) < 0 ||
			 map_own_id("/proc/self/gid_map", gid) < 0))
		return error_sys(err, "make a user namespace");
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return error_sys(err, "make a mount namespace");
	return 0;
}

static bool is_bound(const struct piece *piece)
{
	return piece->kind == PIECE_DEVICE || piece->kind == PIECE_READ_ONLY ||
	       piece->kind == PIECE_MOUNT;
}

/* From <linux/mount.h>, which clashes with <sys/mount.h> before glibc 2.37. */
enum {
	TREE_CLONE = 1,
	MOVE_FROM_EMPTY_PATH = 4,
	MOVE_TO_EMPTY_PATH = 0x40
};

static int clone_tree(int fd)
{
	return fd < 0 ? -1
		      : (int)syscall(SYS_open_tree, fd, "",
				     TREE_CLONE | O_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
}

/*
 * A copy of the source's mounts as they are now, so that one of /tmp or / cannot take in the stage.
 * The launcher has refused links in a profile's mounts; this closes the time since it looked.
 */
static int open_source(const struct piece *piece)
{
	AUTO_FD int found = piece->kind == PIECE_MOUNT
				    ? source_open(AT_FDCWD, piece->source, O_PATH)
				    : open(piece->source, O_PATH | O_CLOEXEC);

	return clone_tree(found);
}

static int make_one(const char *point, mode_t type, const char *target)
{
	if (S_ISLNK(type))
		return symlink(target, point);
	return S_ISDIR(type) ? mkdir(point, 0755) : mknod(point, S_IFREG | 0644, 0);
}

static int make_with_parents(const char *point, mode_t type, const char *target)
{
	if (make_one(point, type, target) == 0 || errno == EEXIST)
		return 0;
	if (path_make_directories(dirname(FORMAT("%s", point)), 0755) < 0)
		return -1;
	return make_one(point, type, target);
}

static int make_mount_point(const struct layout *layout, const struct piece *piece, int source)
{
	struct stat status = { .st_mode = piece->kind == PIECE_LINK         ? S_IFLNK
					  : piece->kind == PIECE_OWN_DEVICE ? S_IFCHR
									    : S_IFDIR };

	if ((is_bound(piece) && fstat(source, &status) < 0) ||
	    make_with_parents(piece->point, status.st_mode, piece->source) < 0)
		return -1;
	/* bubblewrap gets the root read-only. Its only links are in /dev and the system's paths. */
	if (piece->kind != PIECE_MOUNT || layout_is_system_path(layout, piece->path))
		return 0;
	return make_with_parents(FORMAT(STAGE_ROOT "%s", piece->path), status.st_mode, "");
}

/* mount_setattr(), which the C library has only from 2.36. These flags have the same values. */
static int restrict_mount(int dir, const char *point, unsigned at_flags, uint64_t ms_flags)
{
	const uint64_t attributes[4] = { ms_flags };

	return (int)syscall(SYS_mount_setattr, dir, point, at_flags, attributes,
			    sizeof(attributes));
}

/* All by descriptors, since another sandbox's job may be moving things about. */
static int mount_cover(const struct source *cover, int mount, const char *below)
{
	AUTO_FD int target = source_open(mount, below + 1, O_PATH);
	AUTO_FD int blank = cover->kind == COVER_BLANK ? open(STAGE_BLANK, O_PATH | O_CLOEXEC) : -1;
	AUTO_FD int tree =
		target < 0 ? -1 : clone_tree(cover->kind == COVER_BLANK ? blank : target);

	if (tree < 0 ||
	    (cover->kind != COVER_PIN &&
	     restrict_mount(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, MS_RDONLY) < 0) ||
	    syscall(SYS_move_mount, tree, "", target, "",
		    MOVE_FROM_EMPTY_PATH | MOVE_TO_EMPTY_PATH) < 0)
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
static int copy_device(const struct piece *piece, uint64_t uid)
{
	static const char node[] = STAGE "/own/device";
	struct stat status;

	if (stat(piece->source, &status) < 0 || mkdir(STAGE "/own", 0700) < 0 ||
	    mount("tmpfs", STAGE "/own", "tmpfs", MS_NOSUID, "size=4k,nr_inodes=2") < 0 ||
	    mknod(node, S_IFCHR | 0600, status.st_rdev) < 0 || chown(node, (uid_t)uid, 0) < 0)
		return -1;
	return mount(node, piece->point, NULL, MS_BIND, NULL);
}

static int mount_piece(const struct piece *piece, int source, uint64_t uid)
{
	if (piece->kind == PIECE_OWN_DEVICE)
		return copy_device(piece, uid);
	if (piece->kind == PIECE_TMPFS)
		return mount("tmpfs", piece->point, "tmpfs", MS_NOSUID | MS_NODEV, piece->source);
	if (piece->kind == PIECE_TERMINALS)
		return mount("devpts", piece->point, "devpts", MS_NOSUID | MS_NOEXEC,
			     piece->source);
	if (!is_bound(piece))
		return 0;
	if (syscall(SYS_move_mount, source, "", AT_FDCWD, piece->point, MOVE_FROM_EMPTY_PATH) < 0)
		return -1;
	if (piece->kind == PIECE_READ_ONLY)
		return restrict_mount(AT_FDCWD, piece->point, AT_RECURSIVE,
				      MS_RDONLY | MS_NOSUID | MS_NODEV);
	/* Even with no capability root owns /dev/null, and could chmod the host's. */
	if (piece->kind == PIECE_DEVICE && uid == 0)
		return restrict_mount(AT_FDCWD, piece->point, 0, MS_RDONLY);
	return 0;
}

static int refuse_mount(const char *path, struct error *err)
{
	error_sys(err, "mount %s", path);
	return err->errnum == ENOSYS
		       ? error_append(err, "; the local backend needs Linux 5.12 or later")
		       : -1;
}

static int build_stage(const struct layout *layout, const struct launch *launch, struct error *err)
{
	const struct piece *pieces = layout->pieces;
	int sources[PIECES_MAX];

	/* All are opened first, since the stage hides whatever lies under it. */
	for (size_t i = 0; i < layout->piece_count; i++) {
		sources[i] = is_bound(&pieces[i]) ? open_source(&pieces[i]) : -1;
		if (is_bound(&pieces[i]) && sources[i] < 0)
			return refuse_mount(pieces[i].source, err);
	}
	if (mount("tmpfs", STAGE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755") < 0 ||
	    mknod(STAGE_BLANK, S_IFREG | 0444, 0) < 0)
		return error_sys(err, "mount a tmpfs in a new namespace");
	/* All mount points are made before any mount, so that none is made on the host. */
	for (size_t i = 0; i < layout->piece_count; i++)
		if (make_mount_point(layout, &pieces[i], sources[i]) < 0)
			return refuse_mount(pieces[i].path, err);
	if (identity_write(STAGE_ROOT "/etc", launch->uid, launch->gid, launch->id, err) < 0)
		return -1;
	for (size_t i = 0; i < layout->piece_count; i++) {
		if (mount_piece(&pieces[i], sources[i], launch->uid) < 0)
			return refuse_mount(pieces[i].path, err);
		if (mount_covers(&pieces[i], sources[i], launch, err) < 0)
			return -1;
	}
	return restrict_mount(AT_FDCWD, STAGE, 0, MS_RDONLY) < 0 ? refuse_mount("/", err) : 0;
}

static int limit_open_files(uint64_t wanted)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) < 0)
		return -1;
	files.rlim_cur = files.rlim_max = MIN(files.rlim_max, wanted);
	return setrlimit(RLIMIT_NOFILE, &files);
}

int stage_enter(const struct layout *layout, const struct launch *launch, struct error *err)
{
	bool is_root = geteuid() == 0;

	if (chdir("/") < 0)
		return error_sys(err, "enter /");
	if (enter_namespaces(err) < 0 || build_stage(layout, launch, err) < 0)
		return -1;
	if (limit_open_files(launch->limits.open_files) < 0)
		return error_sys(err, "limit open files");
	if (!is_root)
		return 0;
	if (launch->uid != 0)
		return process_become((uid_t)launch->uid, (gid_t)launch->gid, err);
	if (setgroups(0, NULL) < 0 || setgid((gid_t)launch->gid) < 0)
		return error_sys(err, "prepare a sandbox for root");
	return 0;
}
