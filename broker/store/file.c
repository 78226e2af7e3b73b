#include "broker/store/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>

#include "broker/store/sync.h"
#include "common/wire/state_dir.h"

#define MEASURE_INTERVAL_MS 100

static struct {
	int fd;
	dev_t device;
	ino_t inode;
	off_t end; /* of the last whole line that we wrote */
	uint64_t room, measured_ms;
} file = { .fd = -1, .room = UNLIMITED };

/* The log keeps its descriptor's number, which is all that the syncing thread knows of it. */
static int move_to(int fd)
{
	AUTO_FD int old_fd = fcntl(file.fd, F_DUPFD_CLOEXEC, 0);

	if (old_fd < 0 || dup3(fd, file.fd, O_CLOEXEC) < 0)
		return -1;
	audit_sync_rotated(fd_take(&old_fd));
	return 0;
}

/* Looking at the name before each line means that whoever rotates the log need not tell us. */
static int follow_name(struct stat *status)
{
	if (file.fd >= 0 && stat(AUDIT_FILE_NAME, status) == 0 && status->st_dev == file.device &&
	    status->st_ino == file.inode)
		return 0;

	AUTO_FD int fd =
		open(AUDIT_FILE_NAME, O_RDWR | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0600);

	if (fd < 0 || fstat(fd, status) < 0)
		return -1;
	if (!S_ISREG(status->st_mode)) {
		errno = EINVAL;
		return -1;
	}
	if (file.fd < 0)
		file.fd = fd_take(&fd);
	else if (move_to(fd) < 0)
		return -1;
	file.device = status->st_dev;
	file.inode = status->st_ino;
	file.end = 0;
	return 0;
}

int audit_file_keep(const char *directory, struct error *err)
{
	struct stat status;

	if (follow_name(&status) == 0)
		return file.fd;
	return error_sys(err,
			 "%s/" AUDIT_FILE_NAME " must be a regular file that this user can write",
			 directory);
}

/* A crash or a full disk can leave part of a line, which must not swallow the next. */
static bool is_torn(off_t size)
{
	char last;

	return size > 0 && size != file.end && pread(file.fd, &last, 1, size - 1) == 1 &&
	       last != '\n';
}

static void measure_room(void)
{
	struct statvfs disk;

	if (now_ms() < file.measured_ms + MEASURE_INTERVAL_MS)
		return;
	file.measured_ms = now_ms();
	if (fstatvfs(file.fd, &disk) == 0 && disk.f_blocks)
		file.room = (uint64_t)disk.f_bavail * disk.f_frsize;
}

int audit_file_append(struct slice lines, struct error *err)
{
	char newline[] = "\n";
	struct stat status;

	if (follow_name(&status) < 0)
		return error_sys(err, "the audit log cannot be opened");
	measure_room();

	const struct iovec parts[] = { { newline, is_torn(status.st_size) },
				       { unconst(lines.bytes), lines.size } };
	ssize_t written = writev(file.fd, parts, COUNT(parts));

	if (written == (ssize_t)(parts[0].iov_len + lines.size)) {
		audit_sync_soon();
		file.end = status.st_size + written;
		return 0;
	}
	if (written >= 0)
		errno = ENOSPC;
	return error_sys(err, "the audit log cannot be written");
}

uint64_t audit_file_room(void)
{
	return file.room;
}
