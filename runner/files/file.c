#include "runner/files/file.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define LINKS_MAX 40

const volatile uint8_t *file_input_is_whole;

/* Here basename() is GNU's. The one in libgen.h would skip a final slash. */
bool file_names_directory(const char *path)
{
	const char *name = basename(path);

	return !*name || streq(name, ".") || streq(name, "..");
}

int file_is_not_dots(const struct dirent *entry)
{
	return !streq(entry->d_name, ".") && !streq(entry->d_name, "..");
}

int file_expand_home(const char *path, char out[static PATH_MAX])
{
	const char *home = getenv("HOME");
	bool is_in_home = path_is_within(path, "~") && home && *home == '/';

	return path_format(out, "%s%s", is_in_home ? home : "", path + is_in_home);
}

int file_locate(const char *path, char out[static PATH_MAX])
{
	char *given = FORMAT("%s", path), parent[PATH_MAX];

	for (size_t length = strlen(given); length > 1 && given[length - 1] == '/';)
		given[--length] = '\0';

	const char *name = basename(given);

	if (file_names_directory(given))
		return realpath(given, out) ? 0 : -1;
	if (!realpath(FORMAT("%.*s.", (int)(name - given), given), parent))
		return -1;
	return path_format(out, "%s/%s", streq(parent, "/") ? "" : parent, name);
}

static size_t count_missing_parents(const char *path)
{
	char *parent = FORMAT("%s", path);
	size_t count = 0;

	for (char *slash; (slash = strrchr(parent, '/')) && slash > parent; count++) {
		*slash = '\0';
		if (access(parent, F_OK) == 0)
			break;
	}
	return count;
}

int draft_begin(struct draft *draft, const char *path)
{
	const char *name = basename(path);
	const char *parent = name > path ? FORMAT("%.*s", (int)(name - path), path) : ".";
	uint64_t unique;

	draft->name = name;
	if (file_names_directory(path)) {
		errno = EISDIR;
		return -1;
	}
	draft->new_parents = count_missing_parents(path);
	if (getrandom(&unique, sizeof(unique), 0) < 0 ||
	    (draft->new_parents && path_make_directories(parent, 0755) < 0) ||
	    (draft->dir = open(parent, O_PATH | O_DIRECTORY)) < 0)
		return -1;
	snprintf(draft->temporary, sizeof(draft->temporary), DRAFT_PREFIX "%016" PRIx64, unique);
	return 0;
}

int draft_open(struct draft *draft, const char *path)
{
	if (draft_begin(draft, path) < 0)
		return -1;
	if (access(path, F_OK) < 0)
		memcpy(strchr(draft->temporary, 0), DRAFT_OF_NEW, sizeof(DRAFT_OF_NEW));
	/* With no name, it vanishes if we are killed. Some mounted file systems cannot do that. */
	draft->fd = openat(draft->dir, ".", O_TMPFILE | O_WRONLY, 0600);
	if (draft->fd < 0 && errno == EOPNOTSUPP) {
		draft->fd = openat(draft->dir, draft->temporary, O_CREAT | O_EXCL | O_WRONLY, 0600);
		draft->has_name = draft->fd >= 0;
	}
	return draft->fd < 0 ? -1 : 0;
}

int draft_commit(struct draft *draft)
{
	if (!draft->has_name && linkat(AT_FDCWD, FORMAT("/proc/self/fd/%d", draft->fd), draft->dir,
				       draft->temporary, AT_SYMLINK_FOLLOW) < 0)
		return -1;
	draft->has_name = true;
	return renameat(draft->dir, draft->temporary, draft->dir, draft->name);
}

static int file_sync(int fd)
{
	/* That is the answer of a file system with nothing to flush. */
	return fsync(fd) < 0 && errno != EINVAL ? -1 : 0;
}

/* A name is durable once its directory is synced, and each new directory above that too. */
static int sync_name(const struct draft *draft)
{
	AUTO_FD int dir = openat(draft->dir, ".", O_RDONLY | O_DIRECTORY);

	/* The file again, since it has gained a link. */
	if (file_sync(draft->fd) < 0)
		return -1;
	for (size_t above = draft->new_parents; dir >= 0; above--) {
		AUTO_FD int below = fd_take(&dir);

		if (file_sync(below) < 0)
			return -1;
		if (above == 0)
			return 0;
		dir = openat(below, "..", O_RDONLY | O_DIRECTORY);
	}
	/* A directory may be writable and not readable. */
	return syncfs(draft->fd);
}

void draft_done(struct draft *draft)
{
	int saved = errno;

	/* Even after a commit, since renaming one of a file's links over another does nothing. */
	if (draft->has_name)
		unlinkat(draft->dir, draft->temporary, 0);
	errno = saved;
	fd_close(&draft->fd);
	fd_close(&draft->dir);
}

int64_t file_copy(int from, int to, uint64_t max)
{
	static uint8_t bytes[64 * KIB];
	uint64_t copied = 0;

	while (copied < max) {
		ssize_t got = read(from, bytes, MIN(sizeof(bytes), max - copied));

		if (got == 0)
			break;
		if (got < 0 || write_all(to, bytes, (size_t)got) < 0)
			return -1;
		copied += (uint64_t)got;
	}
	return (int64_t)copied;
}

/* Unlike realpath(), this follows a link whose target does not exist yet. */
static int follow_links(const char *path, char out[static PATH_MAX])
{
	char target[PATH_MAX];

	if (path_format(out, "%s", path) < 0)
		return -1;
	for (int i = 0; i < LINKS_MAX; i++) {
		ssize_t length = readlink(out, target, sizeof(target) - 1);

		if (length < 0)
			return 0;
		target[length] = '\0';

		int kept = *target == '/' ? 0 : (int)(basename(out) - out);

		if (path_format(out, "%s", FORMAT("%.*s%s", kept, out, target)) < 0)
			return -1;
	}
	errno = ELOOP;
	return -1;
}

int file_fill_from_input(int fd, const void *context UNUSED)
{
	if (file_copy(STDIN_FILENO, fd, UNLIMITED) < 0)
		return -1;
	errno = ECONNABORTED;
	return *file_input_is_whole ? 0 : -1;
}

/* With an ACL the mode's group bits are its mask, which the group would get without it. */
static int copy_access_list(const char *path, int fd)
{
	static const char name[] = "system.posix_acl_access";
	static uint8_t list[64 * KIB];
	ssize_t size = getxattr(path, name, list, sizeof(list));

	if (size > 0)
		return fsetxattr(fd, name, list, (size_t)size, 0);
	/* The directory may have given the draft one. */
	fremovexattr(fd, name);
	return 0;
}

static mode_t new_file_mode(void)
{
	mode_t mask = umask(0);

	umask(mask);
	return 0666 & ~mask;
}

int file_replace(const char *path, file_filler *fill, const void *context)
{
	struct stat old = { .st_mode = new_file_mode() };
	char target[PATH_MAX];
	AUTO_DRAFT struct draft draft = { -1, -1 };

	if (follow_links(path, target) < 0)
		return -1;

	bool exists = stat(target, &old) == 0;

	if (exists && !S_ISREG(old.st_mode)) {
		errno = S_ISDIR(old.st_mode) ? EISDIR : ENXIO;
		return -1;
	}
	if ((exists && access(target, W_OK) < 0) || draft_open(&draft, target) < 0)
		return -1;
	/* Root can keep the owner, and a member the group. Otherwise the file becomes ours. */
	if (exists && fchown(draft.fd, old.st_uid, old.st_gid) < 0 &&
	    fchown(draft.fd, (uid_t)-1, old.st_gid) < 0)
		errno = 0;

	/* The content is on the disk before the name passes to it, whenever the power fails. */
	if ((exists && copy_access_list(target, draft.fd) < 0) || fill(draft.fd, context) < 0 ||
	    fchmod(draft.fd, old.st_mode & 0777) < 0 || file_sync(draft.fd) < 0 ||
	    draft_commit(&draft) < 0)
		return -1;
	return sync_name(&draft);
}

void file_classify_error(struct error *err)
{
	static const struct {
		enum error_code code;
		int errnums[8]; /* ends with 0 */
	} kinds[] = {
		{ ERR_NOT_FOUND, { ENOENT, ENOTDIR } },
		{ ERR_DENIED, { EACCES, EPERM, EROFS } },
		{ ERR_TOO_LARGE, { ENOSPC, EDQUOT, EFBIG } },
		{ ERR_CONFLICT, { EISDIR, EEXIST, ENOTEMPTY, EBUSY, ENXIO, ELOOP } },
		{ ERR_INVALID, { ENAMETOOLONG } },
	};

	for (size_t i = 0; i < COUNT(kinds); i++)
		for (const int *errnum = kinds[i].errnums; *errnum; errnum++)
			if (*errnum == err->errnum)
				err->code = kinds[i].code;
}

int file_error(struct error *err, const char *path)
{
	error_sys(err, "path: %.700s", path);
	file_classify_error(err);
	return -1;
}

int file_write_error(struct error *err, const char *path)
{
	file_error(err, path);
	if (err->errnum == ENOTDIR)
		err->code = ERR_CONFLICT;
	if (err->errnum == EROFS)
		error_append(err, "; a job may write /workspace, /tmp and writable mounts");
	if (err->errnum == ENOSPC)
		error_append(err, "; the limit is `disk` for /workspace and a writable root, and "
				  "`tmp` for /tmp");
	return -1;
}
