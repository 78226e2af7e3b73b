#include "common/base/io.h"

#include <poll.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* An inherited descriptor may be non-blocking, and its mode is not ours to change. */
static bool should_retry(int fd, short events)
{
	if (errno == EAGAIN)
		return poll(&(struct pollfd){ .fd = fd, .events = events }, 1, -1) >= 0 ||
		       errno == EINTR;
	return errno == EINTR;
}

int write_all(int fd, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t written = write(fd, (const uint8_t *)bytes + done, size - done);

		if (written >= 0)
			done += (size_t)written;
		else if (!should_retry(fd, POLLOUT))
			return -1;
	}
	return 0;
}

ssize_t read_full(int fd, void *bytes, size_t size)
{
	size_t done = 0;

	while (done < size) {
		ssize_t got = read(fd, (uint8_t *)bytes + done, size - done);

		if (got == 0)
			break;
		if (got > 0)
			done += (size_t)got;
		else if (!should_retry(fd, POLLIN))
			return -1;
	}
	return (ssize_t)done;
}

int read_all(int fd, struct buffer *into, size_t limit)
{
	const size_t step = 16 * KIB;

	for (size_t total = 0;;) {
		uint8_t *room = buffer_reserve(into, step);
		ssize_t got = room ? read_full(fd, room, step) : -1;

		if (got < 0)
			return -1;
		buffer_commit(into, (size_t)got);
		total += (size_t)got;
		if (total > limit) {
			errno = EFBIG;
			return -1;
		}
		if ((size_t)got < step)
			return 0;
	}
}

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

int fd_set_nonblocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags < 0 ? -1 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

uint64_t fd_inherit(int fd)
{
	fcntl(fd, F_SETFD, 0);
	return (uint64_t)fd;
}

int fds_send(int socket, const void *fds, size_t count, struct slice bytes)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(64 * sizeof(int))] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ unconst(bytes.bytes), bytes.size },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = CMSG_SPACE(count * sizeof(int)) };

	*CMSG_FIRSTHDR(&message) = (struct cmsghdr){ .cmsg_len = CMSG_LEN(count * sizeof(int)),
						     .cmsg_level = SOL_SOCKET,
						     .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), fds, count * sizeof(int));
	return sendmsg(socket, &message, MSG_NOSIGNAL) == (ssize_t)bytes.size ? 0 : -1;
}

int fd_send(int socket, int fd)
{
	return fds_send(socket, &fd, 1, (struct slice){ (const uint8_t *)"", 1 });
}

int fd_receive(int socket)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct msghdr message = { .msg_iov = &(struct iovec){ (char[]){ 0 }, 1 },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = CMSG_LEN(sizeof(int)) };
	int fd = -1;

	if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) < 0)
		return -1;
	if (CMSG_FIRSTHDR(&message))
		memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(fd));
	if (message.msg_flags & MSG_CTRUNC)
		fd_close(&fd);
	errno = EBADMSG;
	return fd;
}

int path_format(char out[static PATH_MAX], const char *format, ...)
{
	va_list args;

	va_start(args, format);
	int length = vsnprintf(out, PATH_MAX, format, args);
	va_end(args);
	if (length >= 0 && length < PATH_MAX)
		return 0;
	errno = ENAMETOOLONG;
	return -1;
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

bool path_is_clean(const char *path)
{
	if (*path != '/')
		return false;
	while (*path++ == '/') {
		size_t length = strcspn(path, "/");

		if (length <= 2 && strspn(path, ".") == length)
			return false;
		path += length;
	}
	return true;
}

bool path_is_within(const char *path, const char *directory)
{
	const char *rest = after_prefix(path, directory);

	return rest && (*rest == '\0' || *rest == '/');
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

void socket_reset_on_close(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		   sizeof(struct linger));
}
