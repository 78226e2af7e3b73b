#include "runner/reset/tree.h"

#include <dirent.h>
#include <linux/fs.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "runner/confine/mounts.h"

#define TREES_MAX 64
#define NOTED_MAX 512

/* Each level takes a descriptor, and a sandbox may have as few as 256. */
#define DEPTH_MAX 128

/* Compared as bytes. A mount has no mode, since what it holds is not this tree's. */
struct entry {
	char path[NAME_MAX + 1];
	uint64_t device, inode, mode, uid, gid, flags, attributes_size;
};

static struct tree {
	char *path;
	dev_t device;
	ino_t inode;
	int root;
	bool holds_files; /* otherwise the kernel fills it, and a job can at most change a mode */
	struct statfs free_space;
	struct buffer entries;
} trees[TREES_MAX];
static size_t tree_count;

static const struct entry *find(const struct buffer *entries, const char *path)
{
	const struct entry *all = (const void *)buffer_bytes(entries);

	for (size_t i = 0; i < buffer_size(entries) / sizeof(*all); i++)
		if (streq(all[i].path, path))
			return &all[i];
	return NULL;
}

static void close_listing(DIR **listing)
{
	if (*listing)
		closedir(*listing);
}

#define AUTO_LISTING __attribute__((cleanup(close_listing)))

static DIR *open_listing(int parent, const char *name)
{
	AUTO_FD int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);

	if (listing)
		fd_take(&fd);
	return listing;
}

/* NULL at the end, where errno is 0 unless the listing failed. */
static const char *next_name(DIR *listing)
{
	const struct dirent *entry;

	errno = 0;
	while ((entry = readdir(listing)))
		if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
			return entry->d_name;
	return NULL;
}

static bool join(char path[static NAME_MAX + 1], const char *parent, const char *name)
{
	return snprintf(path, NAME_MAX + 1, "%s/%s", parent, name) <= NAME_MAX;
}

/* NOLINTNEXTLINE(misc-no-recursion): the length of a path bounds it. */
static int list_entries(const struct tree *tree, int parent, const char *name, const char *above,
			struct buffer *entries)
{
	AUTO_LISTING DIR *listing = NULL;
	struct entry entry = { 0 };
	struct stat status;

	errno = E2BIG;
	if (!join(entry.path, above, name) || buffer_size(entries) == NOTED_MAX * sizeof(entry) ||
	    fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;
	entry.device = status.st_dev;
	entry.inode = status.st_ino;
	if (status.st_dev == tree->device) {
		entry.mode = status.st_mode;
		entry.uid = status.st_uid;
		entry.gid = status.st_gid;
	}
	if (S_ISDIR(entry.mode)) {
		if (!(listing = open_listing(parent, name)))
			return -1;
		/* Where a file system has neither, each fails in the same way every time. */
		ioctl(dirfd(listing), FS_IOC_GETFLAGS, &entry.flags);
		entry.attributes_size = (uint64_t)flistxattr(dirfd(listing), NULL, 0);
	}
	if (buffer_append(entries, &entry, sizeof(entry)) < 0)
		return -1;
	while (listing && (name = next_name(listing)))
		if (list_entries(tree, dirfd(listing), name, entry.path, entries) < 0)
			return -1;
	return listing && errno ? -1 : 0;
}

static int add_tree(const char *path, bool holds_files, struct error *err)
{
	struct stat status;
	struct statfs fs;

	/* What we cannot reach, no job can. A mount may also lie hidden under a read-only one. */
	if (stat(path, &status) < 0 || statfs(path, &fs) < 0 || (fs.f_flags & ST_RDONLY) ||
	    S_ISCHR(status.st_mode) ||
	    (holds_files && status.st_uid != geteuid() && access(path, W_OK) < 0))
		return 0;
	for (size_t i = 0; i < tree_count; i++)
		if (trees[i].device == status.st_dev && trees[i].inode == status.st_ino)
			return 0;
	if (tree_count == TREES_MAX)
		return error_set(err, ERR_UNAVAILABLE, "there are too many mounts");

	struct tree *tree = &trees[tree_count++];

	*tree = (struct tree){ .device = status.st_dev,
			       .inode = status.st_ino,
			       .holds_files = holds_files,
			       .free_space = fs };
	if (!(tree->path = strdup(path)) ||
	    (tree->root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
	    list_entries(tree, tree->root, ".", "", &tree->entries) < 0)
		return error_sys(err, "look through %s", path);

	const struct entry *all = (const void *)buffer_bytes(&tree->entries);

	/* Only directories and mounts may be there, since a file's content cannot be restored. */
	for (size_t i = 0; holds_files && i < buffer_size(&tree->entries) / sizeof(*all); i++)
		if (all[i].mode && !S_ISDIR(all[i].mode))
			return error_set(err, ERR_UNAVAILABLE, "%s did not start empty", path);
	return 0;
}

static int add_mount(const struct mntent *mount, struct error *err)
{
	bool holds_files = streq(mount->mnt_type, "tmpfs") || streq(mount->mnt_type, "mqueue");
	const char *path = mount->mnt_dir;

	if (!hasmntopt(mount, "rw") || (!holds_files && !streq(mount->mnt_type, "devpts")) ||
	    strings_contain(mounts_writable, path))
		return 0;
	/* It may be the host's, which must be kept, or an image's volume, which must not. */
	for (size_t i = 0; i < mounts_writable.count; i++)
		if (path_is_within(path, mounts_writable.items[i]))
			return error_set(err, ERR_UNAVAILABLE, "%s lies in a writable mount", path);
	return add_tree(path, holds_files, err);
}

int trees_note(struct error *err)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	bool shows_queues = false;
	int result = 0;

	if (!table)
		return error_sys(err, "read /proc/self/mounts");
	for (const struct mntent *mount; result == 0 && (mount = getmntent(table));) {
		shows_queues |= streq(mount->mnt_type, "mqueue") && hasmntopt(mount, "rw");
		result = add_mount(mount, err);
	}
	endmntent(table);
	if (result == 0 && !shows_queues)
		return error_set(err, ERR_UNAVAILABLE, "POSIX message queues cannot be listed");
	return result;
}

/* Access control lists are among them. A security module's label is not ours to remove. */
static void remove_attributes(int fd)
{
	static char names[XATTR_LIST_MAX];
	ssize_t size = flistxattr(fd, names, sizeof(names));

	for (const char *name = names; name < names + MAX(size, 0); name += strlen(name) + 1)
		if (!after_prefix(name, "security."))
			fremovexattr(fd, name);
}

/*
 * Removes what was not noted, and gives the rest its mode, no attributes and a new time. `depth`
 * counts the directories above that were not noted.
 */
/* NOLINTNEXTLINE(misc-no-recursion): what was noted and DEPTH_MAX bound it. */
static void restore(const struct tree *tree, int parent, const char *name, const char *above,
		    unsigned depth)
{
	char path[NAME_MAX + 1];
	const struct entry *noted =
		join(path, above, name) && depth == 0 ? find(&tree->entries, path) : NULL;
	struct stat status;

	if ((!noted && unlinkat(parent, name, 0) == 0) || depth == DEPTH_MAX ||
	    fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(status.st_mode) ||
	    status.st_dev != tree->device)
		return;

	mode_t mode = noted ? (mode_t)noted->mode : status.st_mode | S_IRWXU;

	if (status.st_mode != mode && fchmodat(parent, name, mode & ALLPERMS, 0) < 0)
		return;

	AUTO_LISTING DIR *listing = open_listing(parent, name);

	if (noted && listing)
		remove_attributes(dirfd(listing));
	for (const char *child; listing && (child = next_name(listing));)
		restore(tree, dirfd(listing), child, path, depth + !noted);
	if (!noted)
		unlinkat(parent, name, AT_REMOVEDIR);
	else if (listing)
		futimens(dirfd(listing), NULL);
}

/* The free space also shows a file that has no name, and that something still holds. */
static bool is_as_noted(const struct tree *tree)
{
	AUTO_BUFFER struct buffer now = { 0 };
	struct statfs fs;

	return list_entries(tree, tree->root, ".", "", &now) == 0 &&
	       buffer_size(&now) == buffer_size(&tree->entries) &&
	       memcmp(buffer_bytes(&now), buffer_bytes(&tree->entries), buffer_size(&now)) == 0 &&
	       fstatfs(tree->root, &fs) == 0 && fs.f_bfree == tree->free_space.f_bfree &&
	       fs.f_ffree == tree->free_space.f_ffree;
}

int trees_restore(struct error *err)
{
	for (const struct tree *tree = trees; tree < trees + tree_count; tree++) {
		const struct entry *root = (const void *)buffer_bytes(&tree->entries);

		if (tree->holds_files) {
			/* By descriptor, since with no mode it cannot even be looked up as ".". */
			fchmod(tree->root, root->mode & ALLPERMS);
			restore(tree, tree->root, ".", "", 0);
		}
	}
	/* Only now, since several may share a file system. */
	for (const struct tree *tree = trees; tree < trees + tree_count; tree++) {
		/* Our working directory may have been removed, and would still use an inode. */
		if (fchdir(tree->root) < 0 || !is_as_noted(tree))
			return error_set(err, ERR_UNAVAILABLE, "%s is not as it was", tree->path);
	}
	return 0;
}
