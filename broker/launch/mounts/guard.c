#include "broker/launch/mounts/guard.h"

#include <libgen.h>
#include <sys/file.h>
#include <sys/fsuid.h>

#include "broker/launch/launcher.h"
#include "broker/launch/mounts/sources.h"

/* A placeholder's time of modification. A write changes it, and the file then stays. */
#define MARK_S 7420

#define TRIES_MAX 200

static struct held {
	int fd;
	char *host;
} held[SOURCES_MAX];
static size_t held_count;

static bool is_marked(const struct stat *status)
{
	return S_ISREG(status->st_mode) && status->st_mtime == MARK_S;
}

bool is_placeholder(const char *host)
{
	struct stat status;

	return lstat(host, &status) == 0 && is_marked(&status);
}

static int open_parent(const char *host)
{
	return source_open(AT_FDCWD, dirname(FORMAT("%s", host)), O_PATH | O_DIRECTORY);
}

static int make_file(int parent, const char *name, const char *content)
{
	AUTO_FD int fd = source_open(parent, name, O_WRONLY | O_CREAT | O_EXCL);

	if (fd < 0 || write_all(fd, content, strlen(content)) < 0)
		return -1;
	return futimens(fd, (struct timespec[]){ { MARK_S, 0 }, { MARK_S, 0 } });
}

/* Root makes it as the directory's owner. For anyone else, the change of user does nothing. */
static int make(int parent, const char *name, const char *content)
{
	struct stat owner;

	if (fstat(parent, &owner) < 0)
		return -1;
	setfsgid(owner.st_gid);
	setfsuid(owner.st_uid);

	int result = content ? make_file(parent, name, content) : mkdirat(parent, name, 0755);

	setfsuid(geteuid());
	setfsgid(getegid());
	return result;
}

/*
 * Makes it if it is missing, and holds it. With no `content` it is a directory, which stays.
 * Another launcher may be removing it just now.
 */
static int placeholder_hold(const char *host, const char *content)
{
	const char *name = strrchr(host, '/') + 1;
	AUTO_FD int parent = open_parent(host);
	struct stat status;

	for (int tries = 0; parent >= 0 && tries < TRIES_MAX; tries++, poll(NULL, 0, 1)) {
		if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 &&
		    make(parent, name, content) < 0 && errno != EEXIST)
			return -1;
		if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		if (!content || !S_ISREG(status.st_mode) ||
		    status.st_size > (off_t)strlen(content) || held_count == COUNT(held))
			return 0;

		AUTO_FD int fd = source_open(parent, name, O_RDONLY | O_NONBLOCK | O_NOCTTY);

		if (fd < 0 ? errno == ENOENT
			   : (flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK) ||
				     fstat(fd, &status) < 0 || !status.st_nlink)
			continue;
		held[held_count++] = (struct held){ fd_take(&fd), strdup(host) };
		return 0;
	}
	errno = parent < 0 ? errno : EBUSY;
	return -1;
}

void placeholders_release(void)
{
	for (struct held *each = held; each < held + held_count; each++) {
		AUTO_FD int fd = each->fd;
		AUTO_FREE char *host = each->host;
		AUTO_FD int parent = host ? open_parent(host) : -1;
		struct stat ours, named;

		if (parent >= 0 && flock(fd, LOCK_UN) == 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 &&
		    fstat(fd, &ours) == 0 && is_marked(&ours) &&
		    fstatat(parent, strrchr(host, '/') + 1, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
		    named.st_ino == ours.st_ino)
			unlinkat(parent, strrchr(host, '/') + 1, 0);
	}
	held_count = 0;
}

bool is_in_writable_mount(const struct guard *guard, const char *host)
{
	for (size_t i = 0; i < guard->launch->mount_hosts.count; i++)
		if (launch_mount_is_writable(guard->launch, i) &&
		    path_is_below(host, guard->launch->mount_hosts.items[i]))
			return true;
	return false;
}

mode_t type_of(const char *directory, const char *name, char path[static PATH_MAX])
{
	struct stat status;

	return path_format(path, "%s/%s", streq(directory, "/") ? "" : directory, name) < 0 ||
			       lstat(path, &status) < 0
		       ? 0
		       : status.st_mode & S_IFMT;
}

static int pin_parents(const struct guard *guard, const char *host)
{
	const char *parent = dirname(FORMAT("%s", host));

	if (!is_in_writable_mount(guard, parent))
		return 0;
	return pin_parents(guard, parent) < 0 ? -1 : sources_add(COVER_PIN, parent, guard->err);
}

/* If we cannot write there, no job can, unless it may change the directory's mode. */
static bool is_closed_to_jobs(const struct guard *guard, const char *host)
{
	struct stat parent;

	return errno == EROFS ||
	       (errno == EACCES && stat(dirname(FORMAT("%s", host)), &parent) == 0 &&
		parent.st_uid != guard->launch->uid);
}

int protect(const struct guard *guard, const char *directory, const char *name, const char *content)
{
	char host[PATH_MAX];
	mode_t type = type_of(directory, name, host);

	if (!is_in_writable_mount(guard, host) || source_find(COVER_READ_ONLY, host))
		return 0;
	if (S_ISLNK(type))
		return error_set(
			guard->err, ERR_UNAVAILABLE,
			"%.300s is a symbolic link, which a job could point at a program for "
			"git to run; replace it with what it leads to, or if you trust the job, "
			"mount %.300s writable by its own name too",
			host, directory);
	if (placeholder_hold(host, content) < 0)
		return !type && is_closed_to_jobs(guard, host)
			       ? 0
			       : error_sys(guard->err, "guard %.700s", host);
	return pin_parents(guard, host) < 0 ? -1 : sources_add(COVER_READ_ONLY, host, guard->err);
}

int protect_real(const struct guard *guard, const char *real, const char *content)
{
	const char *slash = strrchr(real, '/');

	return protect(guard, FORMAT("%.*s", (int)(slash - real), real), slash + 1, content);
}
