/* A growing queue of bytes. Zero is an empty one. Its owner decides how large it may get. */
#pragma once

#include "common/base/util.h"

struct buffer {
	uint8_t *memory;
	size_t start, end, capacity;
};

static inline size_t buffer_size(const struct buffer *buffer)
{
	return buffer->end - buffer->start;
}

/* Never NULL, and valid until the buffer next changes. */
static inline const uint8_t *buffer_bytes(const struct buffer *buffer)
{
	return buffer->memory ? buffer->memory + buffer->start : (const uint8_t *)"";
}

static inline struct slice buffer_slice(const struct buffer *buffer)
{
	return (struct slice){ buffer_bytes(buffer), buffer_size(buffer) };
}

/* Room for `size` more bytes, or NULL. buffer_commit() then says how many were written. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_commit(struct buffer *buffer, size_t size);

int buffer_append(struct buffer *buffer, const void *bytes, size_t size);
int buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF(2, 3);
void buffer_consume(struct buffer *buffer, size_t size);
void buffer_truncate(struct buffer *buffer, size_t size);
void buffer_done(struct buffer *buffer);

#define AUTO_BUFFER __attribute__((cleanup(buffer_done)))
