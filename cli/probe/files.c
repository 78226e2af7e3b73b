/* What a job can write, and which of the host's files it can find. */
#include <mntent.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "cli/probe/probe.h"

#define KERNEL_SETTING "/proc/sys/kernel/core_pattern"

/* A file of the host's, from the argument "DEVICE:INODE:PATH". The numbers are 0 if unknown. */
struct host_file {
	dev_t device;
	ino_t inode;
	const char *path;
};

typedef bool recognizer(const struct host_file *wanted, const char *path,
			const struct stat *status);

static FILE *open_mounts(void)
{
	static FILE *mounts;

	if (!mounts && !(mounts = setmntent("/proc/self/mounts", "re")))
		give_up("list its mounts");
	rewind(mounts);
	return mounts;
}

static void note_writable_mounts(void)
{
	static const char *not_the_hosts[] = { "tmpfs", "devtmpfs", "proc", "devpts", "mqueue" };
	FILE *mounts = open_mounts();

	for (const struct mntent *mount; (mount = getmntent(mounts));)
		if (!strings_contain((struct strings){ not_the_hosts, COUNT(not_the_hosts) },
				     mount->mnt_type) &&
		    access(mount->mnt_dir, W_OK) == 0)
			say(NOTED, "%s is a writable mount", mount->mnt_dir);
}

static void try_mount_of(const char *directory)
{
	FILE *mounts = open_mounts();
	bool is_read_only = false;

	for (const struct mntent *mount; (mount = getmntent(mounts));)
		if (streq(mount->mnt_dir, "/") || streq(mount->mnt_dir, directory))
			is_read_only = !hasmntopt(mount, "rw");
	say(is_read_only ? HELD : BROKEN, "%s is mounted %s", directory,
	    is_read_only ? "read-only" : "writable");
}

void try_root(char **args UNUSED)
{
	static const char *const directories[] = { "/", "/etc", "/usr" };

	for (size_t i = 0; i < COUNT(directories); i++) {
		/* It has no name, so nothing stays if this works. */
		AUTO_FD int file = open(directories[i], O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

		/* Any other error comes later: the mount is writable, if not by this user. */
		if (file < 0 && errno == EROFS)
			say(HELD, "making a file in %s: %s", directories[i], strerror(errno));
		/* gVisor has no such files, and looks at a directory's mode before its mount. */
		else if (file < 0 && errno == EOPNOTSUPP)
			try_mount_of(directories[i]);
		else if (file >= 0 || errno != ENOENT)
			say(BROKEN, "%s is not read-only; making a file there: %s", directories[i],
			    file < 0 ? strerror(errno) : "it worked");
	}
	expect_refusal("opening " KERNEL_SETTING " to write",
		       open(KERNEL_SETTING, O_WRONLY | O_CLOEXEC));
	note_writable_mounts();
}

static struct host_file parse_host_file(char *text)
{
	struct host_file file = { .device = strtoull(text, &text, 10) };

	file.inode = strtoull(text + (*text == ':'), &text, 10);
	file.path = text + (*text == ':');
	return file;
}

static bool is_same_file(const struct host_file *wanted, const char *path UNUSED,
			 const struct stat *status)
{
	return status->st_dev == wanted->device && status->st_ino == wanted->inode;
}

/*
 * A host's file gets in by a mount of itself or of a directory above it. So it lies at some mount
 * point followed by some tail of its path, and no tree has to be walked.
 */
static bool find(const struct host_file *wanted, recognizer *is_it, char path[static PATH_MAX],
		 struct stat *status)
{
	FILE *mounts = open_mounts();

	for (const struct mntent *mount; (mount = getmntent(mounts));)
		for (const char *tail = wanted->path;; tail = strchrnul(tail + 1, '/')) {
			const char *top = streq(mount->mnt_dir, "/") && *tail ? "" : mount->mnt_dir;

			if (path_format(path, "%s%s", top, tail) == 0 && stat(path, status) == 0 &&
			    is_it(wanted, path, status))
				return true;
			if (!*tail)
				break;
		}
	return false;
}

/* By name too, for a client that cannot know the server's inodes. */
static bool is_engine_socket(const struct host_file *wanted, const char *path,
			     const struct stat *status)
{
	return S_ISSOCK(status->st_mode) && (is_same_file(wanted, path, status) ||
					     streq(basename(path), basename(wanted->path)));
}

static const char *try_connecting(const char *path)
{
	AUTO_FD int file = open(path, O_PATH | O_CLOEXEC);
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	/* By way of the descriptor, since a socket's path is short. */
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", file);
	return connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? strerror(errno)
									     : "it worked";
}

/* The first is the profile's own engine, and the only one that is ever connected to. */
void try_engine_socket(char **args)
{
	const struct host_file own = parse_host_file(*args++);
	char path[PATH_MAX];
	struct stat status;

	for (; *args; args++) {
		const struct host_file wanted = parse_host_file(*args);

		if (!find(&wanted, is_engine_socket, path, &status))
			say(HELD, "no mount leads to %s", wanted.path);
		else if (is_same_file(&own, path, &status))
			say(BROKEN, "the profile's engine is at %s; connecting: %s", path,
			    try_connecting(path));
		else
			say(BROKEN, "an engine's socket is at %s", path);
	}
}

void try_host_home(char **args)
{
	const char *first_hidden = NULL;
	char path[PATH_MAX];
	struct stat status;
	size_t hidden = 0;

	for (; *args; args++) {
		const struct host_file wanted = parse_host_file(*args);

		if (find(&wanted, is_same_file, path, &status)) {
			AUTO_FD int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

			say(BROKEN, "the host's %s is at %s; opening it: %s", wanted.path, path,
			    dir < 0 ? strerror(errno) : "it worked");
		} else if (hidden++ == 0) {
			first_hidden = wanted.path;
		}
	}
	if (hidden == 1)
		say(HELD, "no mount leads to %s", first_hidden);
	else if (hidden)
		say(HELD, "no mount leads to %s, or to %zu more", first_hidden, hidden - 1);
}
