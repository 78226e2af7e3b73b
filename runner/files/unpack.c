/*
 * Unpacks a client's archive as GNU tar would, with a job's rights. libarchive only parses, since
 * its writer would leave part of a file when the upload is cut short.
 */
#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include "common/base/arena.h"
#include "common/base/file_type.h"
#include "runner/files/file.h"
#include "runner/files/tar.h"

/* Their modes and times are set last, since filling them needs the one and changes the other. */
struct directory {
	struct directory *earlier;
	struct timespec mtime;
	mode_t mode;
	char name[];
};

struct unpacker {
	struct archive *tar;
	struct unpacking how;
	struct arena arena;
	struct directory *last_directory;
	int unsynced; /* a file on the disk that was last written */
	dev_t device;
	struct error *err;
};

static int malformed(struct archive *tar, struct error *err)
{
	return error_set(err, ERR_INVALID, "the body is not a whole tar archive: %.200s",
			 archive_errno(tar) == 0 ||
					 strcasestr(archive_error_string(tar) ?: "", "truncated")
				 ? "it ends early"
				 : archive_error_string(tar));
}

struct archive *tar_open(int fd, struct error *err)
{
	struct archive *tar = archive_read_new();

	if (!tar) {
		error_no_memory(err);
		return NULL;
	}
	if (archive_read_support_format_tar(tar) == ARCHIVE_OK &&
	    archive_read_support_filter_gzip(tar) == ARCHIVE_OK &&
	    archive_read_support_filter_bzip2(tar) == ARCHIVE_OK &&
	    archive_read_support_filter_xz(tar) == ARCHIVE_OK &&
	    archive_read_support_filter_zstd(tar) == ARCHIVE_OK &&
	    archive_read_open_fd(tar, fd, 64 * KIB) == ARCHIVE_OK)
		return tar;
	malformed(tar, err);
	archive_read_free(tar);
	return NULL;
}

/* With no slash at either end. */
static int make_relative(const char *given, char name[static PATH_MAX], struct error *err)
{
	const char *start = given + strspn(given, "/");
	size_t length = strlen(start);
	char framed[PATH_MAX];

	while (length && start[length - 1] == '/')
		length--;
	if (!*given || path_format(framed, "/%s/", start) < 0 || strstr(framed, "/../"))
		return error_set(
			err, ERR_INVALID,
			"the archive's entry \"%.700s\" is outside its directory, or too long",
			given);
	return path_format(name, "%.*s", (int)(length ?: 1), length ? start : ".");
}

int tar_next(struct archive *tar, struct tar_entry *entry, struct error *err)
{
	int result = archive_read_next_header(tar, &entry->header);

	/* libarchive lets an archive end between two entries, without the block that says so. */
	if (result == ARCHIVE_EOF &&
	    archive_filter_bytes(tar, 0) > archive_read_header_position(tar))
		return 0;
	/* That warning is for a name beyond ASCII, which it then gives as it is. */
	if (result != ARCHIVE_OK && (result != ARCHIVE_WARN || archive_errno(tar) != EILSEQ))
		return malformed(tar, err);

	const char *link = archive_entry_hardlink(entry->header);

	*entry->hard_link = '\0';
	if (make_relative(archive_entry_pathname(entry->header) ?: "", entry->name, err) < 0 ||
	    (link && make_relative(link, entry->hard_link, err) < 0))
		return -1;
	return 1;
}

static mode_t mode_of(const struct unpacker *it, const struct tar_entry *entry)
{
	return archive_entry_perm(entry->header) & (it->how.is_exact ? ALLPERMS : 01777);
}

/* Holes are sought over, and so stay holes. */
static int copy_content(struct unpacker *it, const struct tar_entry *entry, int fd)
{
	const void *bytes;
	size_t size;
	la_int64_t offset;
	int result;

	while ((result = archive_read_data_block(it->tar, &bytes, &size, &offset)) == ARCHIVE_OK)
		if (lseek(fd, offset, SEEK_SET) < 0 || write_all(fd, bytes, size) < 0)
			return file_write_error(it->err, entry->name);
	if (result != ARCHIVE_EOF) {
		malformed(it->tar, it->err);
		return error_append(it->err, ", in %.700s", entry->name);
	}
	if (ftruncate(fd, archive_entry_size(entry->header)) < 0 ||
	    fchmod(fd, mode_of(it, entry)) < 0)
		return file_write_error(it->err, entry->name);
	return 0;
}

/* Under the draft's temporary name. */
static int make_special(const struct tar_entry *entry, const struct draft *draft)
{
	const char *target = archive_entry_symlink(entry->header);

	if (*entry->hard_link)
		return linkat(AT_FDCWD, entry->hard_link, draft->dir, draft->temporary, 0);
	if (archive_entry_filetype(entry->header) == AE_IFLNK)
		return symlinkat(target ?: "", draft->dir, draft->temporary);

	mode_t mask = umask(0);
	int result =
		mkfifoat(draft->dir, draft->temporary, archive_entry_perm(entry->header) & 01777);

	umask(mask);
	return result;
}

/* One flush for each disk costs far less than one for each file. */
static int sync_last_disk(struct unpacker *it)
{
	AUTO_FD int fd = fd_take(&it->unsynced);

	return fd >= 0 && syncfs(fd) < 0 && errno != ENOSYS ? -1 : 0;
}

static int note_disk(struct unpacker *it, int fd)
{
	struct stat status;

	if (fstat(fd, &status) < 0 || (it->unsynced >= 0 && status.st_dev == it->device))
		return 0;
	it->device = status.st_dev;
	return sync_last_disk(it) < 0 || (it->unsynced = dup(fd)) < 0 ? -1 : 0;
}

/* It takes the place of what was there, even of an empty directory, only once it is whole. */
static int unpack_file(struct unpacker *it, const struct tar_entry *entry, bool is_regular,
		       struct timespec mtime)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_NOW }, mtime };
	AUTO_DRAFT struct draft draft = { -1, -1 };

	if ((is_regular ? draft_open : draft_begin)(&draft, entry->name) < 0)
		return file_write_error(it->err, entry->name);
	if (is_regular) {
		if (copy_content(it, entry, draft.fd) < 0)
			return -1;
		if (futimens(draft.fd, times) < 0 || note_disk(it, draft.fd) < 0)
			return file_write_error(it->err, entry->name);
	} else if (!(draft.has_name = make_special(entry, &draft) == 0)) {
		file_write_error(it->err, entry->name);
		return *entry->hard_link ? error_append(it->err, ", in linking it to %.200s",
							entry->hard_link)
					 : -1;
	} else if (!*entry->hard_link) {
		utimensat(draft.dir, draft.temporary, times, AT_SYMLINK_NOFOLLOW);
	}
	if (draft_commit(&draft) < 0 &&
	    (errno != EISDIR || rmdir(entry->name) < 0 || draft_commit(&draft) < 0))
		return file_write_error(it->err, entry->name);
	return 0;
}

static int unpack_directory(struct unpacker *it, const struct tar_entry *entry,
			    struct timespec mtime)
{
	struct directory *directory =
		arena_alloc(&it->arena, 1, sizeof(*directory) + strlen(entry->name) + 1);
	struct stat old;
	bool exists = lstat(entry->name, &old) == 0;

	if (!directory)
		return error_no_memory(it->err);
	if ((exists && !S_ISDIR(old.st_mode) && unlink(entry->name) < 0) ||
	    path_make_directories(entry->name, 0755) < 0)
		return file_write_error(it->err, entry->name);
	/* An earlier archive may have left it read-only. */
	if (exists && S_ISDIR(old.st_mode) && (old.st_mode & S_IRWXU) != S_IRWXU)
		chmod(entry->name, (old.st_mode & 0777) | S_IRWXU);
	directory->earlier = it->last_directory;
	/* The top may be /workspace or /tmp, whose mode is not an upload's to change. */
	directory->mode = streq(entry->name, ".") ? old.st_mode & 01777 : mode_of(it, entry);
	directory->mtime = mtime;
	memcpy(directory->name, entry->name, strlen(entry->name) + 1);
	it->last_directory = directory;
	return 0;
}

/* One that is someone else's keeps what it has. */
static void finish_directories(const struct unpacker *it)
{
	for (const struct directory *each = it->last_directory; each; each = each->earlier) {
		AUTO_FD int dir = open(each->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
		const struct timespec times[] = { { .tv_nsec = UTIME_NOW }, each->mtime };
		struct stat status;

		if (dir >= 0 && fstat(dir, &status) == 0 && futimens(dir, times) == 0 &&
		    (status.st_mode & (it->how.is_exact ? ALLPERMS : 01777)) != each->mode)
			fchmod(dir, each->mode);
	}
}

static int unpack_entry(struct unpacker *it, struct tar_entry *entry)
{
	unsigned type = *entry->hard_link ? AE_IFLNK : archive_entry_filetype(entry->header);
	struct timespec mtime = { archive_entry_mtime(entry->header),
				  archive_entry_mtime_nsec(entry->header) };
	struct stat linked = { .st_mode = *entry->hard_link ? S_IFREG : type };

	int is_wanted = it->how.place ? it->how.place(entry->name, it->err) : 1;

	if (is_wanted > 0 && it->how.place && *entry->hard_link)
		is_wanted = it->how.place(entry->hard_link, it->err);
	if (is_wanted <= 0)
		return is_wanted;
	if (it->how.keeps_types && *entry->hard_link)
		lstat(entry->hard_link, &linked);
	if (it->how.keeps_types && file_check_type(AT_FDCWD, entry->name, entry->name,
						   linked.st_mode & S_IFMT, it->err) < 0)
		return -1;
	if (type == AE_IFDIR)
		return unpack_directory(it, entry, mtime);
	if (type != AE_IFREG && type != AE_IFLNK && type != AE_IFIFO)
		return error_set(
			it->err, ERR_INVALID,
			"the archive's entry \"%.700s\" is a device, which no sandbox can have",
			entry->name);
	return unpack_file(it, entry, type == AE_IFREG, mtime);
}

int tar_unpack(const char *directory, struct unpacking how, struct error *err)
{
	struct unpacker it = { .how = how, .unsynced = -1, .err = err };
	struct tar_entry entry;
	int got;

	if (path_make_directories(directory, 0755) < 0 || chdir(directory) < 0)
		return file_write_error(err, directory);
	if (!(it.tar = tar_open(STDIN_FILENO, err)))
		return -1;

	AUTO_FD int top = open(".", O_RDONLY | O_DIRECTORY);

	note_disk(&it, top);
	while ((got = tar_next(it.tar, &entry, err)) > 0 && (got = unpack_entry(&it, &entry)) == 0)
		;
	finish_directories(&it);
	if (sync_last_disk(&it) < 0 && got == 0)
		got = file_write_error(err, directory);
	archive_read_free(it.tar);
	arena_done(&it.arena);
	return got;
}
