#include "broker/launch/snapshot/layer.h"

#include <dirent.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "common/wire/state_dir.h"

#define BLOCK (4 * KIB)
/* Left free for the audit log. Other copiers write too, so it is measured after each step. */
#define DISK_RESERVE (64 * MIB)
#define DISK_STEP (4 * MIB)
#define INODES_RESERVE 4096

struct walk {
	int layer;
	struct room *room;
	void *first_names;   /* a search tree */
	char path[PATH_MAX]; /* in the layer; its length bounds the depth */
	struct error *err;
};

struct first_name {
	uint64_t file[2]; /* its device and its inode */
	char path[];
};

int room_take(struct room *room, uint64_t bytes, struct error *err)
{
	struct statfs fs;

	if (bytes > room->max - room->used)
		return error_set(err, ERR_OVER_QUOTA, SNAPSHOT_IS_OVER_ROOM);
	if ((room->used += bytes) <= room->seen_free_until)
		return 0;
	if (fstatfs(room->fd, &fs) < 0)
		return error_sys(err, "measure the snapshots' disk");
	if (fs.f_bavail * (uint64_t)fs.f_bsize < DISK_RESERVE + DISK_STEP + bytes ||
	    (fs.f_files && fs.f_ffree < INODES_RESERVE))
		return error_set(err, ERR_UNAVAILABLE,
				 "the server's disk has no room for the snapshot");
	room->seen_free_until = room->used + DISK_STEP;
	return 0;
}

static int fail(const struct walk *walk)
{
	return error_sys(walk->err, "copy %.700s", walk->path);
}

/* Holes are sought over. A file that grows meanwhile is cut at the size that it had. */
static int copy_content(const struct walk *walk, int from, int to, const struct stat *status)
{
	bool may_have_holes = status->st_blocks * S_BLKSIZE < status->st_size;
	off_t at = 0, end = status->st_size;

	while (at < status->st_size) {
		if (may_have_holes && (at = lseek(from, at, SEEK_DATA)) < 0 && errno == ENXIO)
			break;
		if (at < 0 || (may_have_holes && ((end = lseek(from, at, SEEK_HOLE)) < 0 ||
						  lseek(to, at, SEEK_SET) < 0)))
			return fail(walk);
		end = MAX(at, MIN(end, status->st_size));
		if (room_take(walk->room, roundup((uint64_t)(end - at), BLOCK), walk->err) < 0)
			return -1;
		for (ssize_t sent; at < end;)
			if ((sent = sendfile(to, from, &at, (size_t)(end - at))) <= 0)
				return sent == 0 ? 0 : fail(walk);
	}
	return may_have_holes && ftruncate(to, status->st_size) < 0 ? fail(walk) : 0;
}

/* Only the kernel can have set the first two. Its others are about the layers that it had. */
static bool is_kept_attribute(const char *name)
{
	return streq(name, "trusted.overlay.opaque") || streq(name, "trusted.overlay.redirect") ||
	       after_prefix(name, "user.") || after_prefix(name, "system.posix_acl_");
}

static int copy_attributes(const struct walk *walk, int from, int to)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	ssize_t length = flistxattr(from, names, sizeof(names)), size;

	for (const char *name = names; name < names + length; name += strlen(name) + 1) {
		if (!is_kept_attribute(name))
			continue;
		if ((size = fgetxattr(from, name, value, sizeof(value))) < 0 ||
		    fsetxattr(to, name, value, (size_t)size, 0) < 0)
			return fail(walk);
		if (room_take(walk->room, (uint64_t)size, walk->err) < 0)
			return -1;
	}
	return length < 0 ? fail(walk) : 0;
}

static int compare_files(const void *one, const void *other)
{
	return memcmp(one, other, sizeof(uint64_t[2]));
}

/* Returns 1 if the file has had another name already, and now has this one too. */
static int link_to_first(struct walk *walk, int to, const char *name, const struct stat *status)
{
	size_t size = strlen(walk->path) + 1;
	struct first_name *ours = malloc(sizeof(*ours) + size), **first = NULL;

	if (ours) {
		*ours = (struct first_name){ { status->st_dev, status->st_ino } };
		memcpy(ours->path, walk->path, size);
		first = tsearch(ours, &walk->first_names, compare_files);
	}
	if (first && *first == ours)
		return 0;
	free(ours);
	return !first || linkat(walk->layer, (*first)->path, to, name, 0) < 0 ? fail(walk) : 1;
}

static int copy_entry(struct walk *walk, int from, int to, const char *name);

/* NOLINTNEXTLINE(misc-no-recursion): the length of a path bounds it. */
static int copy_entries(struct walk *walk, int from, int to)
{
	AUTO_FD int fd = openat(from, ".", O_RDONLY | O_DIRECTORY | O_NOATIME);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);
	size_t length = strlen(walk->path);
	int result = 0;

	if (!listing)
		return fail(walk);
	fd_take(&fd);
	for (const struct dirent *entry; result == 0 && (errno = 0, entry = readdir(listing));) {
		const char *name = entry->d_name;

		if (streq(name, ".") || streq(name, ".."))
			continue;
		if ((size_t)snprintf(walk->path + length, PATH_MAX - length, "/%s", name) >=
		    PATH_MAX - length)
			result = error_set(walk->err, ERR_TOO_LARGE,
					   "a path below %.300s has over %d bytes", walk->path,
					   PATH_MAX - 1);
		else
			result = copy_entry(walk, from, to, name);
	}
	walk->path[length] = '\0';
	if (result == 0 && errno)
		result = fail(walk);
	closedir(listing);
	return result;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int copy_opened(struct walk *walk, int from, int to, const char *name,
		       const struct stat *status)
{
	bool is_directory = S_ISDIR(status->st_mode);
	AUTO_FD int source =
		openat(from, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_NOATIME);
	AUTO_FD int target = -1;
	struct stat opened;

	if (source < 0 || fstat(source, &opened) < 0)
		return fail(walk);
	if ((opened.st_mode ^ status->st_mode) & S_IFMT)
		return error_set(walk->err, ERR_CONFLICT, "%.700s changed as it was copied",
				 walk->path);
	if ((is_directory && mkdirat(to, name, 0700) < 0) ||
	    (target = openat(to, name,
			     is_directory ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT | O_EXCL,
			     0600)) < 0)
		return fail(walk);
	if ((is_directory ? copy_entries(walk, source, target)
			  : copy_content(walk, source, target, &opened)) < 0)
		return -1;
	return copy_attributes(walk, source, target);
}

/* A device can only be an overlay's mark for a deletion. Out of the recursion, for its buffer. */
static __attribute__((noinline)) int copy_special(const struct walk *walk, int from, int to,
						  const char *name, mode_t mode)
{
	char target[PATH_MAX] = "";

	if (S_ISLNK(mode) ? readlinkat(from, name, target, sizeof(target) - 1) < 0 ||
				    symlinkat(target, to, name) < 0
			  : mknodat(to, name, mode & S_IFMT, 0) < 0)
		return fail(walk);
	return room_take(walk->room, strlen(target), walk->err);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int copy_entry(struct walk *walk, int from, int to, const char *name)
{
	struct stat status;

	if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return fail(walk);

	mode_t mode = status.st_mode;
	/* For its inode and its name. */
	int result = room_take(walk->room, S_ISDIR(mode) ? BLOCK : 256 + strlen(name), walk->err);

	/* An overlay links all of its marks together, more often than a disk allows. */
	if (result == 0 && status.st_nlink > 1 && !S_ISDIR(mode) && !S_ISCHR(mode))
		result = link_to_first(walk, to, name, &status);
	if (result != 0)
		return MIN(result, 0);
	if ((S_ISDIR(mode) || S_ISREG(mode) ? copy_opened(walk, from, to, name, &status)
					    : copy_special(walk, from, to, name, mode)) < 0)
		return -1;
	/* The owner first, since a new one clears the set-id bits. */
	if (fchownat(to, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (!S_ISLNK(mode) && fchmodat(to, name, mode & ALLPERMS, 0) < 0) ||
	    utimensat(to, name, (struct timespec[]){ status.st_atim, status.st_mtim },
		      AT_SYMLINK_NOFOLLOW) < 0)
		return fail(walk);
	return 0;
}

/* The index has changes that no name in the upper layer need show. Its own marks start with #. */
static bool has_changed_links(int index)
{
	DIR *listing = index < 0 ? NULL : fdopendir(index);
	bool has_any = index >= 0 && !listing;

	for (const struct dirent *entry; listing && !has_any && (entry = readdir(listing));)
		has_any = !strchr(".#", *entry->d_name);
	if (listing)
		closedir(listing);
	return has_any;
}

static int copy_part(struct walk *walk, const struct part *part, const char *name, bool flattens)
{
	bool is_whole = part->whole >= 0 && (flattens || has_changed_links(part->index));
	const char *stored = FORMAT("%s%s", name, is_whole ? WHOLE_SUFFIX : "");
	AUTO_FD int to =
		path_format(walk->path, "%s", stored) < 0 || mkdirat(walk->layer, stored, 0755) < 0
			? -1
			: openat(walk->layer, stored, O_RDONLY | O_DIRECTORY);

	if (to < 0)
		return fail(walk);
	if (copy_entries(walk, is_whole ? part->whole : part->changes, to) < 0)
		return -1;
	/* An empty one would only slow each start and each lookup. */
	return !is_whole && unlinkat(walk->layer, stored, AT_REMOVEDIR) == 0
		       ? 0
		       : room_take(walk->room, BLOCK, walk->err);
}

int layer_make(int layer, const struct parts *parts, bool flattens, struct room *room,
	       struct error *err)
{
	struct walk walk = { layer, room, .err = err };
	int result = room_take(room, BLOCK, err);

	if (flattens && parts->items[PART_ROOT].changes >= 0 && parts->items[PART_ROOT].whole < 0)
		return error_set(err, ERR_UNAVAILABLE, "the sandbox's launcher lacks its root");
	for (size_t i = 0; result == 0 && i < PART_COUNT; i++)
		if (parts->items[i].changes >= 0)
			result = copy_part(&walk, &parts->items[i], part_names[i], flattens);
	tdestroy(walk.first_names, free);
	return result;
}
