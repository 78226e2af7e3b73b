#include "common/base/io.h"

#include <poll.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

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

char *format_into(char out[static PATH_MAX + 1], const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(out, PATH_MAX + 1, format, args);
	va_end(args);
	return out;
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

void socket_reset_on_close(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		   sizeof(struct linger));
}
