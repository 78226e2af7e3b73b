#include "images/layer.h"

#include <dirent.h>
#include <sys/sendfile.h>

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_NAME WHITEOUT_PREFIX WHITEOUT_PREFIX ".opq"
#define NOBODY_ID 65534

/* Roughly what an inode and its last block take. */
#define ENTRY_BYTES (4 * KIB)

struct layer {
	int top;
	const struct lower *lower;
	bool keeps_owners;
	struct allowance *allowance;
	struct error *err;

	/* The directory of the latest entry, and its times from before that changed them. */
	int dir;
	char dir_path[PATH_MAX];
	struct timespec dir_times[2];
};

int allowance_spend(struct allowance *allowance, uint64_t bytes, struct error *err)
{
	if (bytes > allowance->bytes)
		return error_set(err, ERR_TOO_LARGE, "%s", allowance->why);
	allowance->bytes -= bytes;
	return 0;
}

static int count_entry(struct layer *layer)
{
	if (!layer->allowance->entries--)
		return error_set(layer->err, ERR_TOO_LARGE, "the image has too many files");
	return allowance_spend(layer->allowance, ENTRY_BYTES, layer->err);
}

/* Gives the path with no ".", empty part or first slash. "" is the top. */
static int clean_path(const char *given, char path[static PATH_MAX], struct error *err)
{
	size_t used = 0, depth = 0;

	for (size_t length; (given += strspn(given, "/"), length = strcspn(given, "/"));
	     given += length) {
		if (length == 1 && *given == '.')
			continue;
		if (length == 2 && after_prefix(given, ".."))
			return error_set(err, ERR_INVALID, "the path leads out of the image");
		if (++depth > LAYER_DEPTH_MAX || used + length + 2 > PATH_MAX)
			return error_set(err, ERR_TOO_LARGE, "the path is too deep or too long");
		if (used)
			path[used++] = '/';
		memcpy(path + used, given, length);
		used += length;
	}
	path[used] = '\0';
	return 0;
}

#define JOIN(directory, name) FORMAT("%s%s%s", (directory), *(directory) ? "/" : "", (name))

static int hide_below(struct layer *layer, int dir, const char *path);

/* A whiteout is only for what is below, and never for what its own layer has. */
static int hide(struct layer *layer, int dir, const char *name, const char *path)
{
	struct stat status;
	AUTO_FD int own = layer_open(dir, name, O_RDONLY | O_DIRECTORY);

	/* Even if nothing is made, or a layer could have one directory read without end. */
	if (count_entry(layer) < 0)
		return -1;
	if (own >= 0)
		return hide_below(layer, own, path);
	/* In a directory that merges with none, a whiteout would be listed. */
	if (errno != ENOENT || !lower_stat(layer->lower, path, &status))
		return 0;
	return mknodat(dir, name, S_IFCHR, 0) < 0 ? error_sys(layer->err, "make a whiteout") : 0;
}

static int hide_below(struct layer *layer, int dir, const char *path)
{
	size_t depth = layer->lower->count;
	struct stat status, own;
	int result = fstat(dir, &own);

	for (int fd; result == 0 && (fd = lower_next(layer->lower, &depth, path, &status)) >= 0;) {
		DIR *listing = fdopendir(fd);

		for (const struct dirent *entry;
		     listing && result == 0 && (entry = readdir(listing));)
			if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
				result = hide(layer, dir, entry->d_name, JOIN(path, entry->d_name));
		if (listing)
			closedir(listing);
		else
			close(fd);
	}
	futimens(dir, (struct timespec[]){ own.st_atim, own.st_mtim });
	return result;
}

static int remove_all(int dir, const char *name)
{
	if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
		return 0;

	int fd = layer_open(dir, name, O_RDONLY | O_DIRECTORY);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);

	if (!listing)
		return -1;
	for (const struct dirent *entry; (entry = readdir(listing));)
		if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
			remove_all(fd, entry->d_name);
	closedir(listing);
	return unlinkat(dir, name, AT_REMOVEDIR);
}

/* No job can gain by a set-id file, and the host must not. A namespace has only so many ids. */
static int set_status(const struct layer *layer, int dir, const char *name,
		      const struct stat *wanted)
{
	uid_t uid = wanted->st_uid < ID_BLOCK_SIZE ? wanted->st_uid : NOBODY_ID;
	gid_t gid = wanted->st_gid < ID_BLOCK_SIZE ? wanted->st_gid : NOBODY_ID;
	mode_t mode = wanted->st_mode & (S_ISDIR(wanted->st_mode) ? ALLPERMS : ACCESSPERMS);

	if ((layer->keeps_owners && fchownat(dir, name, uid, gid, AT_SYMLINK_NOFOLLOW) < 0) ||
	    (!S_ISLNK(wanted->st_mode) && fchmodat(dir, name, mode, 0) < 0) ||
	    utimensat(dir, name, (struct timespec[]){ wanted->st_mtim, wanted->st_mtim },
		      AT_SYMLINK_NOFOLLOW) < 0)
		return error_sys(layer->err, "set its owner, mode and time");
	return 0;
}

/* Until the archive says otherwise, a directory is as it is below. */
static int inherit_status(const struct layer *layer, int dir, const char *name, const char *path)
{
	struct stat status;

	if (!lower_stat(layer->lower, path, &status) || !S_ISDIR(status.st_mode))
		status = (struct stat){ .st_mode = S_IFDIR | 0755 };
	return set_status(layer, dir, name, &status);
}

/* One that takes the place of a file or a whiteout must not bring back what that hid. */
static int make_directory(struct layer *layer, int parent, const char *name, const char *path)
{
	bool replaces = unlinkat(parent, name, 0) == 0;

	if (!replaces && errno == EISDIR)
		return 0;
	if (mkdirat(parent, name, 0700) < 0)
		return error_sys(layer->err, "make a directory");
	return replaces ? hide(layer, parent, name, path) : 0;
}

/* Makes it, and those above it, if the archive has not. */
static int open_directory(struct layer *layer, const char *path)
{
	int fd = layer_open(layer->top, path, O_RDONLY | O_DIRECTORY);
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	struct stat status, before;

	if (fd >= 0)
		return fd;

	AUTO_FD int parent =
		open_directory(layer, FORMAT("%.*s", slash ? (int)(slash - path) : 0, path));

	if (parent < 0 || fstat(parent, &before) < 0)
		return -1;
	if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && !is_whiteout(&status))
		return error_set(layer->err, ERR_INVALID,
				 "the path leads through %.200s, which is %s", path,
				 S_ISLNK(status.st_mode) ? "a link" : "no directory");
	if (count_entry(layer) < 0 || make_directory(layer, parent, name, path) < 0 ||
	    inherit_status(layer, parent, name, path) < 0)
		return -1;
	futimens(parent, (struct timespec[]){ before.st_atim, before.st_mtim });
	fd = layer_open(parent, name, O_RDONLY | O_DIRECTORY);
	return fd < 0 ? error_sys(layer->err, "open %.200s", path) : fd;
}

static void leave_directory(struct layer *layer)
{
	if (layer->dir >= 0)
		futimens(layer->dir, layer->dir_times);
	fd_close(&layer->dir);
}

static int enter_directory(struct layer *layer, const char *path)
{
	struct stat status;

	if (layer->dir >= 0 && streq(path, layer->dir_path))
		return 0;
	leave_directory(layer);
	if ((layer->dir = open_directory(layer, path)) < 0 || fstat(layer->dir, &status) < 0)
		return -1;
	layer->dir_times[0] = layer->dir_times[1] = status.st_mtim;
	return path_format(layer->dir_path, "%s", path);
}

static int create(const struct layer *layer, const char *name)
{
	int fd = openat(layer->dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	return fd < 0 ? error_sys(layer->err, "make it") : fd;
}

static int write_file(struct layer *layer, const char *name, struct archive *tar, off_t size)
{
	AUTO_FD int fd = create(layer, name);

	if (fd < 0)
		return -1;
	if (archive_read_data_into_fd(tar, fd) < ARCHIVE_OK)
		return archive_errno(tar) == ENOSPC || archive_errno(tar) == EDQUOT
			       ? error_set(layer->err, ERR_UNAVAILABLE, "the store's disk is full")
			       : error_set(layer->err, ERR_INVALID, "%s",
					   archive_error_string(tar) ?: "it is damaged");
	/* It may end in a hole. */
	return ftruncate(fd, size) < 0 ? error_sys(layer->err, "write it") : 0;
}

/* Layers share no inode, so a link to a file of a lower one is a copy. */
static int copy_from_below(struct layer *layer, const char *name, const char *target)
{
	struct stat status;
	AUTO_FD int from =
		lower_next(layer->lower, &(size_t){ layer->lower->count }, target, &status);

	if (from < 0 || !S_ISREG(status.st_mode))
		return error_set(layer->err, ERR_INVALID,
				 "it links to %.200s, which is no file of the image", target);
	if (allowance_spend(layer->allowance, (uint64_t)status.st_size, layer->err) < 0)
		return -1;

	AUTO_FD int to = create(layer, name);
	ssize_t sent = 1;

	while (to >= 0 && (sent = sendfile(to, from, NULL, GIB)) > 0)
		;
	if (sent < 0)
		return error_sys(layer->err, "write it");
	return to < 0 ? -1 : set_status(layer, layer->dir, name, &status);
}

static int make_hard_link(struct layer *layer, const char *name, const char *given)
{
	char target[PATH_MAX];
	struct stat status;

	if (clean_path(given, target, layer->err) < 0)
		return error_prefix(layer->err, "its link to %.200s", given);

	AUTO_FD int fd = layer_open(layer->top, target, O_PATH);

	if (fd < 0 && errno == ENOENT)
		return copy_from_below(layer, name, target);
	if (fd < 0 || fstat(fd, &status) < 0 || is_whiteout(&status) || S_ISDIR(status.st_mode))
		return error_set(layer->err, ERR_INVALID,
				 "it links to %.200s, which is no file of the image", target);
	return linkat(layer->top, target, layer->dir, name, 0) < 0
		       ? error_sys(layer->err, "link it")
		       : 0;
}

static int make_file(struct layer *layer, const char *name, struct archive *tar,
		     struct archive_entry *entry)
{
	const struct stat *status = archive_entry_stat(entry);

	if (remove_all(layer->dir, name) < 0)
		return error_sys(layer->err, "replace it");
	if (archive_entry_hardlink(entry))
		return make_hard_link(layer, name, archive_entry_hardlink(entry));
	if (S_ISREG(status->st_mode) && write_file(layer, name, tar, status->st_size) < 0)
		return -1;
	if ((S_ISLNK(status->st_mode) &&
	     symlinkat(archive_entry_symlink(entry) ?: "", layer->dir, name) < 0) ||
	    (S_ISFIFO(status->st_mode) && mkfifoat(layer->dir, name, 0) < 0))
		return error_sys(layer->err, "make it");
	return set_status(layer, layer->dir, name, status);
}

static int write_entry(struct layer *layer, struct archive *tar, struct archive_entry *entry)
{
	mode_t type = archive_entry_filetype(entry);
	char path[PATH_MAX] = "";

	if (count_entry(layer) < 0 ||
	    clean_path(archive_entry_pathname(entry) ?: "", path, layer->err) < 0)
		return -1;
	/* A sandbox has a top and devices of its own. */
	if (!*path || S_ISCHR(type) || S_ISBLK(type) || S_ISSOCK(type))
		return 0;

	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	const char *hidden = after_prefix(name, WHITEOUT_PREFIX);

	if (enter_directory(layer, FORMAT("%.*s", slash ? (int)(slash - path) : 0, path)) < 0)
		return -1;
	if (streq(name, OPAQUE_NAME))
		return hide_below(layer, layer->dir, layer->dir_path);
	if (hidden && (!*hidden || streq(hidden, ".") || streq(hidden, "..")))
		return error_set(layer->err, ERR_INVALID, "the path leads out of its directory");
	if (hidden)
		return hide(layer, layer->dir, hidden, JOIN(layer->dir_path, hidden));
	if (!S_ISDIR(type) || archive_entry_hardlink(entry))
		return make_file(layer, name, tar, entry);
	return make_directory(layer, layer->dir, name, path) < 0
		       ? -1
		       : set_status(layer, layer->dir, name, archive_entry_stat(entry));
}

int layer_write(struct archive *tar, int top, const struct lower *lower, bool keeps_owners,
		struct allowance *allowance, struct error *err)
{
	struct layer layer = { top, lower, keeps_owners, allowance, err, .dir = -1 };
	struct archive_entry *entry;
	int result = 0, status = ARCHIVE_OK;

	/* A warning is of a name that the locale cannot show, and names are only bytes here. */
	while (result == 0 && ((status = archive_read_next_header(tar, &entry)) == ARCHIVE_OK ||
			       status == ARCHIVE_WARN))
		if (write_entry(&layer, tar, entry) < 0)
			result = error_prefix(err, "%.200s", archive_entry_pathname(entry) ?: "");
	leave_directory(&layer);
	if (result == 0 && status != ARCHIVE_EOF)
		return error_set(err, ERR_INVALID, "%s",
				 archive_error_string(tar) ?: "it is damaged");
	return result;
}
