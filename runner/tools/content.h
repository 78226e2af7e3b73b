/* A regular file's bytes, whole. A large one is mapped, so it costs no memory that a job needs. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/text.h"

/* Zero is an empty one. */
struct content {
	struct slice all;
	struct slice mapping;
	struct buffer buffer;
};

/* Replaces what it held. Sets errno: EISDIR for a directory, and ENXIO for a FIFO or a device. */
int content_load(struct content *content, int dir, const char *path);

/* Turns UTF-16 with a byte order mark into UTF-8, and leaves all else. Sets errno. */
int content_decode(struct content *content);
void content_done(struct content *content);

#define AUTO_CONTENT __attribute__((cleanup(content_done)))

/* The line that starts at this offset, without its line feed. */
static inline struct slice line_at(struct slice text, size_t start)
{
	const uint8_t *end = memchr(text.bytes + start, '\n', text.size - start);

	return (struct slice){ text.bytes + start,
			       end ? (size_t)(end - text.bytes) - start : text.size - start };
}

/* Where the line with this offset starts. */
static inline size_t line_start(struct slice text, size_t offset)
{
	const uint8_t *end = memrchr(text.bytes, '\n', offset);

	return end ? (size_t)(end - text.bytes) + 1 : 0;
}

size_t count_lines(const uint8_t *from, const uint8_t *to);
