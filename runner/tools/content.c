#include "runner/tools/content.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/wire/tools.h"

/* Below this, copying is cheaper than mapping. */
#define MAP_MIN (256 * KIB)

#define BYTE_ORDER_MARK 0xfeff
#define REPLACEMENT_CHARACTER 0xfffd

static void unmap(struct content *content)
{
	if (content->mapping.size)
		munmap(unconst(content->mapping.bytes), content->mapping.size);
	content->mapping.size = 0;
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
	content->all = content->mapping = (struct slice){ mapped, size };
	return 0;
}

static size_t put_utf8(uint8_t *out, uint32_t code)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	size_t more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;

	for (size_t i = more; i > 0; i--, code >>= 6)
		out[i] = 0x80 | (code & 0x3f);
	out[0] = leads[more] | (uint8_t)code;
	return more + 1;
}

/* The unit at an even offset, in the order that the file's mark gives. */
static uint32_t unit_at(struct slice file, size_t at)
{
	bool is_big_endian = file.bytes[0] == 0xfe;

	if (file.size < at + 2)
		return REPLACEMENT_CHARACTER;
	return (uint32_t)file.bytes[at + !is_big_endian] << 8 | file.bytes[at + is_big_endian];
}

/* A static program has no iconv for this. */
int content_decode(struct content *content)
{
	struct slice file = content->all;
	struct buffer text = { 0 };
	size_t size = 0;

	if (file.size < 2 || unit_at(file, 0) != BYTE_ORDER_MARK)
		return 0;
	if (file.size > TOOL_FILE_MAX) {
		errno = EFBIG;
		return -1;
	}

	uint8_t *out = buffer_reserve(&text, file.size / 2 * 3);

	if (!out)
		return -1;
	for (size_t at = 2; at < file.size; at += 2) {
		uint32_t code = unit_at(file, at), next = unit_at(file, at + 2);

		if ((code & 0xfc00) == 0xd800 && (next & 0xfc00) == 0xdc00) {
			code = 0x10000 + ((code & 0x3ff) << 10 | (next & 0x3ff));
			at += 2;
		} else if ((code & 0xfffff800) == 0xd800) {
			code = REPLACEMENT_CHARACTER;
		}
		size += put_utf8(out + size, code);
	}
	buffer_commit(&text, size);
	content_done(content);
	*content = (struct content){ .all = buffer_slice(&text), .buffer = text };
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
