#include "common/wire/journal.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/base/process.h"

int journal_write(int fd, uint64_t *offset, const struct msg *msg, struct error *err)
{
	AUTO_BUFFER struct buffer frame = { 0 };

	if (msg_encode(msg, &frame, err) < 0)
		return -1;
	errno = ENOSPC;
	if (pwrite(fd, buffer_bytes(&frame), buffer_size(&frame), (off_t)*offset) !=
	    (ssize_t)buffer_size(&frame))
		return error_sys(err, "save %s in memory", msg_name(msg->type));
	*offset += buffer_size(&frame);
	return 0;
}

int journal_read(int fd, uint64_t *offset, struct arena *arena, struct msg *msg, struct error *err)
{
	uint32_t size = 0;
	uint8_t *frame;

	if (pread(fd, &size, sizeof(size), (off_t)*offset) < 0)
		return error_sys(err, "read a journal");
	if (!(size = be32toh(size)))
		return 0;
	if (size <= FRAME_MAX && !(frame = arena_alloc(arena, size, 1)))
		return error_no_memory(err);
	if (size > FRAME_MAX || pread(fd, frame, size, (off_t)(*offset + sizeof(size))) != size)
		return error_set(err, ERR_INVALID, "a journal is damaged");
	*offset += sizeof(size) + size;
	return msg_decode((struct slice){ frame, size }, arena, msg, err) < 0 ? -1 : 1;
}

int journal_expect(int fd, uint64_t *offset, enum msg_type type, struct arena *arena,
		   struct msg *msg, struct error *err)
{
	int result = journal_read(fd, offset, arena, msg, err);

	if (result < 0)
		return -1;
	if (result == 0 || msg->type != type)
		return error_set(err, ERR_NOT_FOUND, "%s is missing", msg_name(type));
	return 0;
}

void journal_erase(int fd, uint64_t offset, uint64_t size)
{
	fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
}

int journal_new(const struct msg *msgs, size_t count, struct error *err)
{
	AUTO_FD int fd = memfd_create("cordon-journal", MFD_CLOEXEC);
	uint64_t offset = 0;

	if (fd < 0)
		return error_sys(err, "make a file in memory");
	for (size_t i = 0; i < count; i++)
		if (journal_write(fd, &offset, &msgs[i], err) < 0)
			return -1;
	return fd_take(&fd);
}

/* A signal that comes meanwhile waits for the new monitor, and the loop's timer would kill it. */
int journal_exec_monitor(uint64_t mode, int journal, struct error *err)
{
	static const char *const flags[MODE_COUNT] = { "--serve", "--private", "--gc" };
	char path[PATH_MAX], number[32];
	const char *argv[] = { "cordon-broker", flags[mode], number, NULL };
	sigset_t all, usual;

	if (process_sibling(*argv, path, err) < 0)
		return -1;
	snprintf(number, sizeof(number), "%" PRIu64, fd_inherit(journal));
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &usual);
	execv(path, unconst(argv));
	error_sys(err, "run %s", path);
	sigprocmask(SIG_SETMASK, &usual, NULL);
	return -1;
}
