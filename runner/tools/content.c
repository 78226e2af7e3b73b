#include "runner/tools/content.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/wire/tools.h"

/* Below this, copying is cheaper than mapping. */
#define MAP_MIN (256 * KIB)

static void unmap(struct content *content)
{
	if (content->is_mapped)
		munmap(unconst(content->all.bytes), content->all.size);
	content->is_mapped = false;
}

static int read_content(struct content *content, int fd, size_t expected)
{
	uint8_t *room = buffer_reserve(&content->buffer, expected + 1);
	ssize_t got = room ? read(fd, room, expected + 1) : -1;

	if (got < 0)
		return -1;
	buffer_commit(&content->buffer, (size_t)got);
	/* The kernel's own files do not know their size. */
	if ((size_t)got != expected && read_all(fd, &content->buffer, TOOL_FILE_MAX) < 0)
		return -1;
	content->all = buffer_slice(&content->buffer);
	return 0;
}

int content_load(struct content *content, int dir, const char *path)
{
	/* Opening a FIFO would otherwise wait for a writer. */
	AUTO_FD int fd = openat(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct stat status;

	unmap(content);
	buffer_truncate(&content->buffer, 0);
	if (fd < 0 || fstat(fd, &status) < 0)
		return -1;
	if (!S_ISREG(status.st_mode)) {
		errno = S_ISDIR(status.st_mode) ? EISDIR : ENXIO;
		return -1;
	}

	size_t size = (size_t)status.st_size;
	void *mapped =
		size < MAP_MIN ? MAP_FAILED : mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

	if (mapped == MAP_FAILED)
		return read_content(content, fd, MIN(size, MAP_MIN));
	content->all = (struct slice){ mapped, size };
	content->is_mapped = true;
	return 0;
}

void content_done(struct content *content)
{
	unmap(content);
	buffer_done(&content->buffer);
}

size_t count_lines(const uint8_t *from, const uint8_t *to)
{
	size_t count = 0;

	for (; (from = memchr(from, '\n', (size_t)(to - from))); from++)
		count++;
	return count;
}
