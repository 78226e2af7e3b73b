/* The part of io.h that reaches into the file system, which the monitor never does. */
#include <sys/stat.h>

#include "common/base/io.h"

int file_read_text(int dir_fd, const char *name, char *text, size_t capacity)
{
	AUTO_FD int fd = openat(dir_fd, name, O_RDONLY | O_CLOEXEC);
	ssize_t got = fd < 0 ? -1 : read_full(fd, text, capacity - 1);

	text[MAX(got, 0)] = '\0';
	return got < 0 ? -1 : 0;
}

int file_write_text(int dir_fd, const char *name, const char *text)
{
	AUTO_FD int fd = openat(dir_fd, name, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -1 : write_all(fd, text, strlen(text));
}

int file_create_text(int dir_fd, const char *name, int flags, mode_t mode, const char *text)
{
	AUTO_FD int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_CLOEXEC | flags, mode);

	return fd < 0 ? -1 : write_all(fd, text, strlen(text));
}

static int path_of_home(char out[static PATH_MAX], const char *variable, const char *usual)
{
	const char *chosen = getenv(variable) ?: "", *home = getenv("HOME") ?: "";

	if (*chosen == '/')
		return path_format(out, "%s", chosen);
	if (*home == '/')
		return path_format(out, "%s/%s", home, usual);
	errno = ENOENT;
	return -1;
}

int path_of_state_home(char out[static PATH_MAX])
{
	return path_of_home(out, "XDG_STATE_HOME", ".local/state");
}

int path_of_cache_home(char out[static PATH_MAX])
{
	return path_of_home(out, "XDG_CACHE_HOME", ".cache");
}

int path_make_directories(const char *path, mode_t mode)
{
	char partial[PATH_MAX];
	struct stat status;

	if (path_format(partial, "%s/", path) < 0)
		return -1;
	for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (mkdir(partial, mode) < 0 && errno != EEXIST)
			return -1;
		*slash = '/';
	}
	/* The final slash makes this fail on anything but a directory. */
	return stat(partial, &status);
}
