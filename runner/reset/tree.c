#include "runner/reset/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define ENTRIES_MAX 512

/* Each level takes a descriptor, and a sandbox may have as few as 256. */
#define DEPTH_MAX 128

/* Compared as bytes. A mount has no mode, since what it holds is not this tree's. */
struct entry {
	char path[NAME_MAX + 1];
	uint64_t device, inode, mode, uid, gid, flags, attributes_size;
};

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
	if (!join(entry.path, above, name) || buffer_size(entries) == ENTRIES_MAX * sizeof(entry) ||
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

int tree_note(struct tree *tree, const char *path)
{
	struct stat status;

	tree->root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (tree->root < 0 || fstat(tree->root, &status) < 0 || !(tree->path = strdup(path)))
		return -1;
	tree->device = status.st_dev;
	return list_entries(tree, tree->root, ".", "", &tree->entries);
}

bool tree_has_files(const struct tree *tree)
{
	const struct entry *all = (const void *)buffer_bytes(&tree->entries);

	for (size_t i = 0; i < buffer_size(&tree->entries) / sizeof(*all); i++)
		if (all[i].mode && !S_ISDIR(all[i].mode))
			return true;
	return false;
}

bool tree_is_as_noted(const struct tree *tree)
{
	AUTO_BUFFER struct buffer now = { 0 };

	return list_entries(tree, tree->root, ".", "", &now) == 0 &&
	       buffer_size(&now) == buffer_size(&tree->entries) &&
	       memcmp(buffer_bytes(&now), buffer_bytes(&tree->entries), buffer_size(&now)) == 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it. */
static void remove_all(const struct tree *tree, int parent, const char *name, unsigned depth)
{
	struct stat status;

	if (unlinkat(parent, name, 0) == 0 || depth == DEPTH_MAX ||
	    fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(status.st_mode) ||
	    status.st_dev != tree->device)
		return;
	if ((status.st_mode & S_IRWXU) != S_IRWXU && fchmodat(parent, name, S_IRWXU, 0) < 0)
		return;

	AUTO_LISTING DIR *listing = open_listing(parent, name);

	for (const char *child; listing && (child = next_name(listing));)
		remove_all(tree, dirfd(listing), child, depth + 1);
	unlinkat(parent, name, AT_REMOVEDIR);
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

/* NOLINTNEXTLINE(misc-no-recursion): it enters only what was noted. */
static void restore(const struct tree *tree, int parent, const char *name, const char *above)
{
	char path[NAME_MAX + 1];
	const struct entry *noted = join(path, above, name) ? find(&tree->entries, path) : NULL;
	struct stat status;

	if (!noted) {
		remove_all(tree, parent, name, 0);
		return;
	}
	if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(status.st_mode) ||
	    status.st_dev != tree->device)
		return;
	if (status.st_mode != noted->mode && fchmodat(parent, name, noted->mode & ALLPERMS, 0) < 0)
		return;

	AUTO_LISTING DIR *listing = open_listing(parent, name);

	if (!listing)
		return;
	remove_attributes(dirfd(listing));
	while ((name = next_name(listing)))
		restore(tree, dirfd(listing), name, path);
	futimens(dirfd(listing), NULL);
}

void tree_restore(const struct tree *tree)
{
	const struct entry *root = (const void *)buffer_bytes(&tree->entries);

	/* By its descriptor, since with no mode it could not even be looked up as ".". */
	fchmod(tree->root, root->mode & ALLPERMS);
	restore(tree, tree->root, ".", "");
}
