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
#include "common/base/file_type.h"
#include "common/base/io.h"
#include "common/base/log.h"

/* Where an entry goes. */
struct destination {
	char path[PATH_MAX]; /* from the target's directory; for messages */
	char name[NAME_MAX + 1];
	int dir;
	size_t depth; /* how far `dir` lies below the target itself, plus one; 0 for the target */
};

static int damaged(struct archive *tar, struct error *err)
{
	error_set(err, ERR_UNAVAILABLE, "the sandbox's archive is damaged: %s",
		  archive_error_string(tar) ?: "it ends early");
	err->errnum = EPIPE;
	return -1;
}

static int walk_to(struct destination *dest, const char *top, const char *entry_name,
		   struct error *err)
{
	char parts[PATH_MAX];
	const char *below = entry_name + strcspn(entry_name, "/");

	if (*entry_name == '/' || path_format(dest->path, "%s%s", top, below) < 0)
		return error_set(err, ERR_DENIED, "the sandbox sent the bad name %.200s",
				 entry_name);
	path_format(parts, "%s", dest->path);
	for (char *rest = parts, *part; (part = strsep(&rest, "/"));) {
		if (part != parts && (!*part || streq(part, ".")))
			continue;
		if (streq(part, "..") || strlen(part) > NAME_MAX)
			return error_set(err, ERR_DENIED, "the sandbox sent the bad name %.200s",
					 entry_name);
		if (part != parts) {
			int next = openat(dest->dir, dest->name,
					  O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

			if (next < 0)
				return error_sys(err, "write %s", dest->path);
			close(dest->dir);
			dest->dir = next;
			dest->depth++;
		}
		memcpy(dest->name, part, strlen(part) + 1);
	}
	return 0;
}

/* A ".." after a name could climb out by way of another link, so it may only come first. */
static bool stays_inside(const char *target, size_t depth)
{
	char framed[PATH_MAX];

	if (*target == '/' || depth == 0 || path_format(framed, "/%s/", target) < 0)
		return false;

	const char *rest = framed;

	for (; depth > 1 && after_prefix(rest, "/../"); depth--)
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
	if (type == AE_IFREG || (type == AE_IFLNK && *target && stays_inside(target, dest->depth)))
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

/* A repository's settings can name programs, which any later `git` there would run. */
static int leave_out_repository(struct archive_entry *entry)
{
	log_line("left out %s: git would take it for a repository, and obey that",
		 archive_entry_pathname(entry));
	return EXIT_INCOMPLETE;
}

/* A HEAD file can make any folder a repository. The archive may spell its name in many ways. */
static bool is_git_head(struct archive_entry *entry, const struct destination *dest)
{
	return dest->depth > 0 && strcasecmp(dest->name, "HEAD") == 0 &&
	       archive_entry_filetype(entry) != AE_IFDIR;
}

static bool is_in_dot_git(const char *entry_name, bool *is_top)
{
	for (const char *at = entry_name; (at = strcasestr(at, "/.git")); at++)
		if ((*is_top = !at[5] || streq(at + 5, "/")) || at[5] == '/')
			return true;
	return false;
}

static int extract_all(struct archive *tar, const struct extraction *to, struct error *err)
{
	struct archive_entry *entry;
	int status = 0, result;

	while ((result = archive_read_next_header(tar, &entry)) != ARCHIVE_EOF) {
		if (result < ARCHIVE_WARN || !archive_entry_pathname(entry))
			return damaged(tar, err);

		if (charge(entry, to->room, err) < 0)
			return -1;

		bool is_top;

		if (to->leaves_out_git && is_in_dot_git(archive_entry_pathname(entry), &is_top)) {
			if (is_top)
				leave_out_repository(entry);
			status = EXIT_INCOMPLETE;
			continue;
		}

		struct destination dest = { .dir = open(to->directory,
							O_PATH | O_DIRECTORY | O_CLOEXEC) };

		if (dest.dir < 0)
			return error_sys(err, "%s", to->directory);
		result = walk_to(&dest, to->name, archive_entry_pathname(entry), err);
		if (result == 0 && to->leaves_out_git && is_git_head(entry, &dest))
			result = leave_out_repository(entry);
		else if (result == 0 && to->keeps_types &&
			 file_check_type(dest.dir, dest.name, dest.path,
					 archive_entry_filetype(entry), err) < 0)
			result = -1;
		else if (result == 0)
			result = extract_entry(tar, entry, &dest, err);
		close(dest.dir);
		if (result < 0)
			return -1;
		status |= result;
	}
	return status;
}

int archive_extract(int in_fd, const struct extraction *to, struct error *err)
{
	struct archive *tar = archive_read_new();
	int status;

	if (!tar || archive_read_support_format_tar(tar) < ARCHIVE_OK)
		status = error_no_memory(err);
	else if (archive_read_open_fd(tar, in_fd, 64 * KIB) < ARCHIVE_OK)
		status = damaged(tar, err);
	else
		status = extract_all(tar, to, err);
	archive_read_free(tar);
	return status;
}
