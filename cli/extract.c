/*
 * Runs in the `cordon` command, with the user's rights, on an archive from a sandbox. libarchive
 * only parses. Every step of every path is opened here, from a descriptor, refusing links.
 */
#include <inttypes.h>
#include <search.h>
#include <sodium.h>
#include <sys/stat.h>

#include "cli/archive.h"
#include "cli/misc.h"
#include "cli/reader.h"
#include "common/base/file_type.h"
#include "common/base/io.h"
#include "common/base/log.h"

/* Its time and its mode are set last, since filling it changes the one and needs the other. */
struct open_folder {
	struct open_folder *above;
	struct timespec mtime;
	mode_t lent; /* the owner's rights that it has only meanwhile */
	char path[];
};

struct extractor {
	struct reader reader;
	const struct extraction *to;
	struct open_folder *folder;
	void *made; /* a search tree of the files that came in this archive */
	struct error *err;
};

/* Where an entry goes. */
struct destination {
	const char *path; /* from the target's directory */
	const char *name;
	int dir;
};

struct file_id {
	uint64_t device, inode;
};

int path_open_parent(const char *directory, const char *path, bool makes_folders)
{
	AUTO_FREE char *parts = xasprintf("%s", path);
	int dir = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

	for (char *rest = parts, *part; dir >= 0 && (part = strsep(&rest, "/")) && rest;) {
		AUTO_FD int above = dir;

		if (makes_folders && mkdirat(above, part, 0777) < 0 && errno != EEXIST)
			return -1;
		dir = openat(above, part, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	}
	return dir;
}

/* A ".." after a name could climb out by way of another link, so it may only come first. */
static bool stays_inside(const char *target, const char *below)
{
	char framed[PATH_MAX];

	if (*target == '/' || !*below || path_format(framed, "/%s/", target) < 0)
		return false;

	const char *rest = framed;

	for (; (below = strchr(below, '/')) && after_prefix(rest, "/../"); below++)
		rest += strlen("/..");
	return !strstr(rest, "/../");
}

static int compare_ids(const void *one, const void *other)
{
	return memcmp(one, other, sizeof(struct file_id));
}

static bool was_made(const struct extractor *it, const struct stat *status)
{
	return tfind(&(struct file_id){ status->st_dev, status->st_ino }, &it->made, compare_ids);
}

static void note_made(struct extractor *it, const struct stat *status)
{
	if (was_made(it, status))
		return;

	struct file_id *id = allocated(malloc(sizeof(*id)));

	*id = (struct file_id){ status->st_dev, status->st_ino };
	allocated(tsearch(id, &it->made, compare_ids));
}

static int failed_writing(const struct extractor *it, const struct destination *dest)
{
	return error_sys(it->err, "write %s", dest->path);
}

static int join(const struct extractor *it, const char *below, char path[static PATH_MAX])
{
	return path_format(path, "%s%s%s", it->to->name, *below ? "/" : "", below) < 0
		       ? error_sys(it->err, "write %.700s", below)
		       : 0;
}

/* Holes are sought over, and so stay holes. */
static int make_file(struct extractor *it, const struct destination *dest, const char *temporary)
{
	AUTO_FD int fd = openat(dest->dir, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				archive_entry_perm(it->reader.entry) & 0777);
	struct slice piece;
	uint64_t offset;
	int got;

	if (fd < 0)
		return failed_writing(it, dest);
	while ((got = reader_read(&it->reader, &piece, &offset, it->err)) > 0)
		if (lseek(fd, (off_t)offset, SEEK_SET) < 0 ||
		    write_all(fd, piece.bytes, piece.size) < 0)
			return failed_writing(it, dest);
	if (got == 0 && ftruncate(fd, archive_entry_size(it->reader.entry)) < 0)
		return failed_writing(it, dest);
	return got;
}

static int leave_out_link(const struct destination *dest, const char *target)
{
	log_line("left out %s: it links to %s, outside the copy", dest->path, target);
	return EXIT_INCOMPLETE;
}

static int make_symlink(const struct extractor *it, const struct destination *dest,
			const char *temporary)
{
	const char *target = archive_entry_symlink(it->reader.entry) ?: "";

	if (!*target || !stays_inside(target, it->reader.below))
		return leave_out_link(dest, target);
	return symlinkat(target, dest->dir, temporary) < 0 ? failed_writing(it, dest) : 0;
}

/* Never to a file that the user had. A symbolic link leads elsewhere from its second name. */
static int make_hard_link(const struct extractor *it, const struct destination *dest,
			  const char *temporary)
{
	char path[PATH_MAX], target[PATH_MAX] = "";
	struct stat status;

	if (join(it, it->reader.linked, path) < 0)
		return -1;

	AUTO_FD int dir = path_open_parent(it->to->directory, path, false);
	const char *name = basename(path);

	if (dir < 0 || fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !was_made(it, &status))
		return leave_out_link(dest, path);
	if (S_ISLNK(status.st_mode) && (readlinkat(dir, name, target, sizeof(target) - 1) < 0 ||
					!stays_inside(target, it->reader.below)))
		return leave_out_link(dest, target);
	return linkat(dir, name, dest->dir, temporary, 0) < 0 ? failed_writing(it, dest) : 0;
}

static int check_type(const struct extractor *it, const struct destination *dest, mode_t type)
{
	return it->to->keeps_types
		       ? file_check_type(dest->dir, dest->name, dest->path, type, it->err)
		       : 0;
}

static int commit(struct extractor *it, const struct destination *dest, const char *temporary)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_NOW }, it->reader.mtime };
	struct stat status;

	if (fstatat(dest->dir, temporary, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return failed_writing(it, dest);
	if (check_type(it, dest, status.st_mode & S_IFMT) < 0)
		return -1;
	utimensat(dest->dir, temporary, times, AT_SYMLINK_NOFOLLOW);
	if (renameat(dest->dir, temporary, dest->dir, dest->name) < 0)
		return failed_writing(it, dest);
	note_made(it, &status);
	return 0;
}

/* Renaming never writes through what was there, and leaves it whole if the copy fails. */
static int replace(struct extractor *it, const struct destination *dest)
{
	const char *temporary = FORMAT(".cordon-%08" PRIx32, randombytes_random());
	int result = it->reader.linked             ? make_hard_link(it, dest, temporary)
		     : it->reader.type == AE_IFLNK ? make_symlink(it, dest, temporary)
						   : make_file(it, dest, temporary);

	result = result ?: commit(it, dest, temporary);
	/* Renaming one of a file's links over another does nothing. */
	if (result < 0 || it->reader.linked)
		unlinkat(dest->dir, temporary, 0);
	return result;
}

/* Adds the owner's rights, or takes them away. It follows no link. */
static mode_t change_rights(int dir, const char *name, mode_t added, mode_t removed)
{
	AUTO_FD int fd = openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return 0;

	mode_t old = status.st_mode & 07777, new = (old | added) & ~removed;

	return new != old &&chmod(FORMAT("/proc/self/fd/%d", fd), new) == 0 ? new ^ old : 0;
}

/* One that is there already keeps its mode. An earlier copy may have left it read-only. */
static int open_folder(struct extractor *it, const struct destination *dest)
{
	mode_t mode = archive_entry_perm(it->reader.entry) & 01777;
	mode_t lacking = it->to->keeps_folders_open ? 0 : S_IRWXU & ~mode;

	if (check_type(it, dest, S_IFDIR) < 0)
		return -1;

	bool is_new = mkdirat(dest->dir, dest->name, mode | S_IRWXU) == 0;

	if (!is_new && errno != EEXIST)
		return failed_writing(it, dest);

	size_t size = strlen(dest->path) + 1;
	struct open_folder *folder = allocated(malloc(sizeof(*folder) + size));

	*folder = (struct open_folder){
		it->folder, it->reader.mtime,
		is_new || !lacking ? lacking : change_rights(dest->dir, dest->name, lacking, 0)
	};
	memcpy(folder->path, dest->path, size);
	it->folder = folder;
	return 0;
}

/* All that do not lie above the path. */
static void close_folders(struct extractor *it, const char *path)
{
	for (struct open_folder *folder; (folder = it->folder); free(folder)) {
		if (path_is_within(path, folder->path) && !streq(path, folder->path))
			break;

		const struct timespec times[] = { { .tv_nsec = UTIME_NOW }, folder->mtime };
		AUTO_FD int dir = path_open_parent(it->to->directory, folder->path, false);

		utimensat(dir, basename(folder->path), times, AT_SYMLINK_NOFOLLOW);
		if (folder->lent)
			change_rights(dir, basename(folder->path), 0, folder->lent);
		it->folder = folder->above;
	}
}

/* By the size that it will seem to have, which is what a program that reads it has to take. */
static int charge(const struct extractor *it)
{
	uint64_t size = (uint64_t)archive_entry_size(it->reader.entry) + ENTRY_COST_BYTES;
	uint64_t *room = it->to->room;

	if (!room)
		return 0;
	if (size > *room)
		return error_set(it->err, ERR_TOO_LARGE, "there is no room for %.200s",
				 archive_entry_pathname(it->reader.entry));
	*room -= size;
	return 0;
}

/*
 * A repository's settings can name programs, which any later `git` there would run. A HEAD file can
 * make any folder a repository.
 */
static bool leaves_out_repository(const struct reader *reader)
{
	const char *framed = FORMAT("/%s/", reader->below), *dot_git = strcasestr(framed, "/.git/");
	bool is_head = strcasecmp(basename(reader->below), "HEAD") == 0 && reader->type != AE_IFDIR;

	if (dot_git ? !dot_git[strlen("/.git/")] : is_head)
		log_line("left out %s: git would take it for a repository, and obey that",
			 archive_entry_pathname(reader->entry));
	return dot_git || is_head;
}

static int place_entry(struct extractor *it)
{
	const struct reader *reader = &it->reader;
	char path[PATH_MAX];

	if (charge(it) < 0 || join(it, reader->below, path) < 0)
		return -1;
	if (it->to->leaves_out_git && leaves_out_repository(reader))
		return EXIT_INCOMPLETE;
	close_folders(it, path);

	AUTO_FD int dir = path_open_parent(it->to->directory, path, false);
	const struct destination dest = { path, basename(path), dir };

	if (dir < 0)
		return error_sys(it->err, "write %s in %s", path, it->to->directory);
	if (reader->type == AE_IFDIR)
		return open_folder(it, &dest);
	if (reader->linked || reader->type == AE_IFREG || reader->type == AE_IFLNK)
		return replace(it, &dest);
	log_line("left out %s: it is not a file, directory or link", path);
	return EXIT_INCOMPLETE;
}

int archive_extract(int in_fd, const struct extraction *to, struct error *err)
{
	struct extractor it = { .to = to, .err = err };
	int status = 0, result = reader_open(&it.reader, in_fd, err);

	while (result >= 0 && (result = reader_next(&it.reader, err)) > 0)
		status |= result = place_entry(&it);
	close_folders(&it, "");
	tdestroy(it.made, free);
	reader_done(&it.reader);
	return result < 0 ? -1 : status;
}
