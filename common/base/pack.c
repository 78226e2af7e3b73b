/* Runs in the runner and in the `cordon` command, on files that may change as they are read. */
#include "common/base/pack.h"

#include <dirent.h>
#include <linux/magic.h>
#include <search.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "common/base/io.h"

#define KERNEL_FILE_MAX (64 * MIB)

bool pack_reads_for_holes;

/* The current entry. Both names grow and shrink with the walk, and their length bounds its depth.
 */
struct walk {
	struct packer *packer;
	char path[PATH_MAX], name[PATH_MAX];
};

/* The time tells a file from one that had its inode earlier in the walk. */
struct file_key {
	uint64_t device, inode;
	int64_t mtime_s, mtime_ns;
};

struct first_name {
	struct file_key key;
	char name[];
};

void pack_note_unread(struct packer *packer, const struct error *err)
{
	if (!packer->unread++)
		packer->first_unread = *err;
}

/* From errno. */
static void skip(const struct walk *walk)
{
	struct error err;

	error_sys(&err, "%.700s", walk->path);
	pack_note_unread(walk->packer, &err);
}

static struct file_key key_of(const struct stat *status)
{
	return (struct file_key){ status->st_dev, status->st_ino, status->st_mtim.tv_sec,
				  status->st_mtim.tv_nsec };
}

static int compare_keys(const void *one, const void *other)
{
	return memcmp(one, other, sizeof(struct file_key));
}

static const char *find_first_name(const struct packer *packer, const struct stat *status)
{
	const struct file_key key = key_of(status);
	struct first_name *const *found = tfind(&key, &packer->first_names, compare_keys);

	return found ? (*found)->name : NULL;
}

static void keep_first_name(const struct walk *walk, const struct stat *status)
{
	struct packer *packer = walk->packer;
	size_t size = strlen(walk->name) + 1;
	struct first_name *first = malloc(sizeof(*first) + size);

	if (first) {
		first->key = key_of(status);
		memcpy(first->name, walk->name, size);
	}
	if (!first || !tsearch(first, &packer->first_names, compare_keys)) {
		free(first);
		packer->tar.has_failed = error_no_memory(packer->tar.err);
	}
}

/* Lists what is not a hole. False if that is the whole file, or is not known. */
static bool find_extents(int fd, const struct stat *status, struct buffer *extents)
{
	if (status->st_blocks * S_BLKSIZE >= status->st_size)
		return false;
	for (off_t start, end = 0; end < status->st_size;) {
		if ((start = lseek(fd, end, SEEK_DATA)) < 0 || start >= status->st_size)
			return start >= 0 || errno == ENXIO;
		if (start < end || (end = lseek(fd, start, SEEK_HOLE)) <= start)
			return false;
		start -= start % TAR_BLOCK;
		end = end >= status->st_size ? status->st_size
					     : MIN(end + (-end & (TAR_BLOCK - 1)), status->st_size);

		const struct extent extent = { (uint64_t)start, (uint64_t)(end - start) };

		if (end - start == status->st_size ||
		    buffer_append(extents, &extent, sizeof(extent)) < 0)
			return false;
	}
	return true;
}

/* The same, by taking each piece that is all zeros for a hole. */
static bool find_extents_by_reading(int fd, const struct stat *status, struct buffer *extents)
{
	static const uint8_t hole[4 * KIB];
	static uint8_t bytes[64 * sizeof(hole)];
	uint64_t size = (uint64_t)status->st_size;
	struct extent last = { 0 };

	for (uint64_t at = 0; at < size; at += sizeof(hole)) {
		size_t in_bytes = at % sizeof(bytes), piece = MIN(sizeof(hole), size - at);
		size_t wanted = MIN(sizeof(bytes), size - at);

		if (!in_bytes && pread(fd, bytes, wanted, (off_t)at) != (ssize_t)wanted)
			return false;
		if (memcmp(bytes + in_bytes, hole, piece) != 0)
			last = (struct extent){ last.size ? last.offset : at, last.size + piece };
		else if (last.size && buffer_append(extents, &last, sizeof(last)) < 0)
			return false;
		else
			last.size = 0;
	}
	return last.size < size && (!last.size || buffer_append(extents, &last, sizeof(last)) == 0);
}

/* Its header is out, so nothing can follow a file that fails here. */
static void pack_content(const struct walk *walk, int fd, struct extent extent)
{
	struct tar_writer *tar = &walk->packer->tar;
	int64_t copied = tar_write_from(tar, fd, extent);

	if (tar->has_failed)
		return;
	if (copied < 0)
		tar->has_failed = error_sys(tar->err, "%.700s", walk->path);
	else if ((uint64_t)copied < extent.size)
		tar->has_failed = error_set(tar->err, ERR_CONFLICT,
					    "%.700s shrank while it was read", walk->path);
}

/* Their sizes say nothing of their content. */
static bool is_kernels_own(int fd, const struct stat *status)
{
	struct statfs fs;

	return status->st_blocks == 0 && fstatfs(fd, &fs) == 0 &&
	       (fs.f_type == PROC_SUPER_MAGIC || fs.f_type == SYSFS_MAGIC ||
		fs.f_type == CGROUP_SUPER_MAGIC || fs.f_type == CGROUP2_SUPER_MAGIC);
}

/* Sets errno, and fails only before it has written anything. */
static int pack_file(const struct walk *walk, int fd, const struct stat *status,
		     struct tar_member member)
{
	struct tar_writer *tar = &walk->packer->tar;
	const struct extent whole = { 0, (uint64_t)status->st_size };
	AUTO_BUFFER struct buffer found = { 0 };

	if (is_kernels_own(fd, status)) {
		if (read_all(fd, &found, KERNEL_FILE_MAX) < 0)
			return -1;
		member.size = buffer_size(&found);
		tar_write_header(tar, &member);
		tar_write(tar, buffer_bytes(&found), buffer_size(&found));
		return 0;
	}

	bool is_sparse =
		(pack_reads_for_holes ? find_extents_by_reading : find_extents)(fd, status, &found);

	member.type = is_sparse ? TAR_SPARSE : TAR_FILE;
	member.size = whole.size;
	member.extents = is_sparse ? (const void *)buffer_bytes(&found) : &whole;
	member.extent_count = is_sparse ? buffer_size(&found) / sizeof(whole) : 1;
	tar_write_header(tar, &member);
	for (size_t i = 0; i < member.extent_count && !tar->has_failed; i++)
		pack_content(walk, fd, member.extents[i]);
	if (tar->has_failed && tar->err->code == ERR_TOO_LARGE)
		error_prefix(tar->err, "%.700s", walk->path);
	return 0;
}

/* Anything but a directory. Kept out of the recursion, which its buffer would make costly. */
static __attribute__((noinline)) void pack_leaf(const struct walk *walk, int dir, const char *name,
						int open_flags, const struct stat *status)
{
	struct packer *packer = walk->packer;
	struct tar_member member = { TAR_FILE, walk->name, find_first_name(packer, status),
				     status->st_mode, status->st_mtim };
	char target[PATH_MAX] = "";

	if (member.link) {
		member.type = TAR_HARD_LINK;
		tar_write_header(&packer->tar, &member);
		return;
	}

	AUTO_FD int fd = S_ISREG(status->st_mode) ? openat(dir, name, open_flags) : -1;

	if (S_ISREG(status->st_mode)
		    ? fd < 0 || pack_file(walk, fd, status, member) < 0
		    : S_ISLNK(status->st_mode) &&
			      readlinkat(dir, name, target, sizeof(target) - 1) < 0) {
		skip(walk);
		return;
	}
	if (!S_ISREG(status->st_mode)) {
		member.type = S_ISLNK(status->st_mode) ? TAR_SYMLINK : TAR_FIFO;
		member.link = target;
		tar_write_header(&packer->tar, &member);
	}
	if (status->st_nlink > 1 || packer->meets_files_twice)
		keep_first_name(walk, status);
}

static int is_not_dots(const struct dirent *entry)
{
	return !streq(entry->d_name, ".") && !streq(entry->d_name, "..");
}

static bool extend(char path[static PATH_MAX], size_t length, const char *name)
{
	const char *slash = length && path[length - 1] == '/' ? "" : "/";

	errno = ENAMETOOLONG;
	return (size_t)snprintf(path + length, PATH_MAX - length, "%s%s", slash, name) <
	       PATH_MAX - length;
}

static void pack_entry(struct walk *walk, int dir, const char *name, bool follows);

static void pack_directory(struct walk *walk, int dir, const struct stat *status)
{
	struct packer *packer = walk->packer;
	size_t path_length = strlen(walk->path), name_length = strlen(walk->name);
	struct dirent **entries = NULL;
	int count = dir < 0 ? -1 : scandirat(dir, ".", &entries, is_not_dots, alphasort);

	if (count < 0)
		skip(walk);
	else
		tar_write_header(&packer->tar,
				 &(struct tar_member){ TAR_DIRECTORY, walk->name, NULL,
						       status->st_mode, status->st_mtim });
	for (int i = 0; i < count; i++) {
		const char *child = entries[i]->d_name;

		if (!extend(walk->path, path_length, child) ||
		    !extend(walk->name, name_length, child))
			skip(walk);
		else if (!packer->tar.has_failed &&
			 (!packer->choose || packer->choose(packer, walk->path, walk->name)))
			pack_entry(walk, dir, child, false);
		free(entries[i]);
	}
	free(entries);
}

static void pack_entry(struct walk *walk, int dir, const char *name, bool follows)
{
	/* It may have become a FIFO, and opening that would otherwise wait for a writer. */
	int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (follows ? 0 : O_NOFOLLOW);
	struct stat status;

	if (fstatat(dir, name, &status, follows ? 0 : AT_SYMLINK_NOFOLLOW) < 0) {
		skip(walk);
		return;
	}

	mode_t mode = status.st_mode & ALLPERMS;
	mode_t needed = S_ISDIR(status.st_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
	bool is_opened = walk->packer->tar.is_exact && (mode & needed) != needed &&
			 fchmodat(dir, name, mode | needed, 0) == 0;

	if (S_ISDIR(status.st_mode)) {
		AUTO_FD int fd = openat(dir, name, flags | O_DIRECTORY);

		pack_directory(walk, fd, &status);
	} else if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode) || S_ISFIFO(status.st_mode)) {
		pack_leaf(walk, dir, name, flags, &status);
	} else if (walk->packer->on_left_out) {
		walk->packer->on_left_out(walk->path);
	}
	if (is_opened && fchmodat(dir, name, mode, 0) < 0)
		skip(walk);
}

void pack_tree(struct packer *packer, const char *path, const char *name)
{
	struct walk walk = { packer };

	if (path_format(walk.path, "%s", path) < 0 || path_format(walk.name, "%s", name) < 0)
		skip(&walk);
	else
		pack_entry(&walk, AT_FDCWD, path, !packer->tar.is_exact);
}

void pack_text(struct packer *packer, const char *name, const char *text)
{
	tar_write_header(
		&packer->tar,
		&(struct tar_member){ TAR_FILE, name, NULL, 0644, { time(NULL) }, strlen(text) });
	tar_write(&packer->tar, text, strlen(text));
}

int pack_finish(struct packer *packer)
{
	struct error *err = packer->tar.err;

	tdestroy(packer->first_names, free);
	packer->first_names = NULL;
	if (tar_finish(&packer->tar, !packer->unread) < 0)
		return -1;
	if (!packer->unread)
		return 0;
	*err = packer->first_unread;
	return packer->unread > 1
		       ? error_append(err, "; %zu more could not be read", packer->unread - 1)
		       : -1;
}
