/*
 * Runs in the `cordon` command, with the user's rights, on an archive from a sandbox. libarchive
 * only parses. Every step of every path is opened here, from a descriptor, refusing links.
 */
#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>
#include <sodium.h>
#include <sys/stat.h>

#include "cli/archive.h"
#include "cli/misc.h"
#include "common/base/file_type.h"
#include "common/base/io.h"
#include "common/base/log.h"

/* Where an entry goes. */
struct destination {
	const char *path;  /* from the target's directory */
	const char *below; /* the same from the target, and so empty for that itself */
	const char *name;
	int dir;
};

static int damaged(struct archive *tar, struct error *err)
{
	error_set(err, ERR_UNAVAILABLE, "the sandbox's archive is damaged: %s",
		  archive_error_string(tar) ?: "it ends early");
	err->errnum = EPIPE;
	return -1;
}

char *path_simplify(const char *path)
{
	AUTO_FREE char *parts = xasprintf("%s", path);
	char *simple = allocated(calloc(1, strlen(path) + 1)), *end = simple;

	for (char *rest = parts, *part; (part = strsep(&rest, "/"));) {
		if (streq(part, "..")) {
			free(simple);
			return NULL;
		}
		if (*part && !streq(part, "."))
			end = stpcpy(stpcpy(end, *simple ? "/" : ""), part);
	}
	return simple;
}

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

static int write_content(struct archive *tar, struct archive_entry *entry,
			 const struct destination *dest, const char *temporary, struct error *err)
{
	const struct timespec times[2] = { { .tv_nsec = UTIME_NOW },
					   { archive_entry_mtime(entry),
					     archive_entry_mtime_nsec(entry) } };
	AUTO_FD int fd = openat(dest->dir, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				archive_entry_perm(entry) & 0777);
	static char bytes[64 * KIB];
	la_ssize_t got;

	if (fd < 0)
		return error_sys(err, "write %s", dest->path);
	while ((got = archive_read_data(tar, bytes, sizeof(bytes))) > 0)
		if (write_all(fd, bytes, (size_t)got) < 0)
			return error_sys(err, "write %s", dest->path);
	if (got < 0)
		return damaged(tar, err);
	futimens(fd, times);
	return 0;
}

/* Renaming never writes through what was there, and leaves it whole if the copy fails. */
static int replace(struct archive *tar, struct archive_entry *entry, const struct destination *dest,
		   struct error *err)
{
	const char *target = archive_entry_symlink(entry);
	char temporary[32];
	int result;

	snprintf(temporary, sizeof(temporary), ".cordon-%08" PRIx32, randombytes_random());
	if (archive_entry_filetype(entry) == AE_IFREG)
		result = write_content(tar, entry, dest, temporary, err);
	else
		result = symlinkat(target, dest->dir, temporary) < 0
				 ? error_sys(err, "write %s", dest->path)
				 : 0;
	if (result == 0 && renameat(dest->dir, temporary, dest->dir, dest->name) < 0)
		result = error_sys(err, "write %s", dest->path);
	if (result < 0)
		unlinkat(dest->dir, temporary, 0);
	return result;
}

static int extract_entry(struct archive *tar, struct archive_entry *entry,
			 const struct destination *dest, struct error *err)
{
	unsigned type = archive_entry_hardlink(entry) ? 0 : archive_entry_filetype(entry);
	const char *target = archive_entry_symlink(entry) ?: "";

	if (type == AE_IFDIR) {
		if (mkdirat(dest->dir, dest->name, (archive_entry_perm(entry) & 0777) | S_IRWXU) <
			    0 &&
		    errno != EEXIST)
			return error_sys(err, "write %s", dest->path);
		return 0;
	}
	if (type == AE_IFREG || (type == AE_IFLNK && *target && stays_inside(target, dest->below)))
		return replace(tar, entry, dest, err);
	if (type == AE_IFLNK)
		log_line("left out %s: it links to %s, outside the copy", dest->path, target);
	else
		log_line("left out %s: it is not a file, directory or symbolic link", dest->path);
	return EXIT_INCOMPLETE;
}

/* By the size that it will have, which for a sparse file is more than is sent. */
static int charge(struct archive_entry *entry, uint64_t *room, struct error *err)
{
	uint64_t size = (uint64_t)MAX(archive_entry_size(entry), 0) + ENTRY_COST_BYTES;

	if (!room)
		return 0;
	if (size > *room)
		return error_set(err, ERR_TOO_LARGE, "there is no room for %.200s",
				 archive_entry_pathname(entry));
	*room -= size;
	return 0;
}

/*
 * A repository's settings can name programs, which any later `git` there would run. A HEAD file can
 * make any folder a repository.
 */
static bool leaves_out_repository(struct archive_entry *entry, const char *below)
{
	const char *framed = FORMAT("/%s/", below), *dot_git = strcasestr(framed, "/.git/");
	bool is_head = strcasecmp(basename(below), "HEAD") == 0 &&
		       archive_entry_filetype(entry) != AE_IFDIR;

	if (dot_git ? !dot_git[strlen("/.git/")] : is_head)
		log_line("left out %s: git would take it for a repository, and obey that",
			 archive_entry_pathname(entry));
	return dot_git || is_head;
}

static int place_entry(struct archive *tar, struct archive_entry *entry,
		       const struct extraction *to, struct error *err)
{
	const char *sent = archive_entry_pathname(entry);
	AUTO_FREE char *below = path_simplify(sent + strcspn(sent, "/"));
	char path[PATH_MAX];

	if (*sent == '/' || !below ||
	    path_format(path, "%s%s%s", to->name, *below ? "/" : "", below) < 0)
		return error_set(err, ERR_DENIED, "the sandbox sent the bad name %.200s", sent);
	if (to->leaves_out_git && leaves_out_repository(entry, below))
		return EXIT_INCOMPLETE;

	AUTO_FD int dir = path_open_parent(to->directory, path, false);
	const struct destination dest = { path, below, basename(path), dir };

	if (dir < 0)
		return error_sys(err, "write %s in %s", path, to->directory);
	if (to->keeps_types &&
	    file_check_type(dir, dest.name, path, archive_entry_filetype(entry), err) < 0)
		return -1;
	return extract_entry(tar, entry, &dest, err);
}

static int extract_all(struct archive *tar, const struct extraction *to, struct error *err)
{
	struct archive_entry *entry;
	int status = 0, result;

	while ((result = archive_read_next_header(tar, &entry)) != ARCHIVE_EOF) {
		if (result < ARCHIVE_WARN || !archive_entry_pathname(entry))
			return damaged(tar, err);
		if (charge(entry, to->room, err) < 0 ||
		    (result = place_entry(tar, entry, to, err)) < 0)
			return -1;
		status |= result;
	}
	return status;
}

int archive_extract(int in_fd, const struct extraction *to, struct error *err)
{
	struct archive *tar = allocated(archive_read_new());
	int status = archive_read_support_format_tar(tar) < ARCHIVE_OK ||
				     archive_read_open_fd(tar, in_fd, 64 * KIB) < ARCHIVE_OK
			     ? damaged(tar, err)
			     : extract_all(tar, to, err);

	archive_read_free(tar);
	return status;
}
