#include "common/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>

/* An emptied buffer keeps this much, so one burst does not cost memory for ever. */
#define KEPT_CAPACITY (512 * KIB)

uint8_t *buffer_reserve(struct buffer *buffer, size_t size)
{
	size_t held = buffer_size(buffer);

	if (buffer->memory && size <= buffer->capacity - buffer->end)
		return buffer->memory + buffer->end;
	if (size > SIZE_MAX / 4 || held > SIZE_MAX / 4)
		return NULL;

	/* Sliding only when it frees as much as it moves keeps appends linear in time. */
	if (buffer->memory && buffer->start >= held) {
		memmove(buffer->memory, buffer->memory + buffer->start, held);
		buffer->start = 0;
		buffer->end = held;
	}
	if (!buffer->memory || size > buffer->capacity - buffer->end) {
		size_t capacity = MAX(buffer->end + size, MAX(2 * buffer->end, 256));
		uint8_t *memory = realloc(buffer->memory, capacity);

		if (!memory)
			return NULL;
		buffer->memory = memory;
		buffer->capacity = capacity;
	}
	return buffer->memory + buffer->end;
}

void buffer_commit(struct buffer *buffer, size_t size)
{
	if (size > buffer->capacity - buffer->end)
		abort();
	buffer->end += size;
}

int buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
	if (size == 0)
		return 0;

	uint8_t *room = buffer_reserve(buffer, size);

	if (!room)
		return -1;
	memcpy(room, bytes, size);
	buffer->end += size;
	return 0;
}

int buffer_printf(struct buffer *buffer, const char *format, ...)
{
	char *text;
	va_list args;

	va_start(args, format);
	int length = vasprintf(&text, format, args);
	va_end(args);
	if (length < 0)
		return -1;

	int result = buffer_append(buffer, text, (size_t)length);

	free(text);
	return result;
}

void buffer_consume(struct buffer *buffer, size_t size)
{
	if (size > buffer_size(buffer))
		abort();
	buffer->start += size;
	if (buffer->start < buffer->end)
		return;
	buffer->start = buffer->end = 0;
	if (buffer->capacity > KEPT_CAPACITY)
		buffer_done(buffer);
}

void buffer_truncate(struct buffer *buffer, size_t size)
{
	buffer->end = buffer->start + MIN(size, buffer_size(buffer));
}

void buffer_done(struct buffer *buffer)
{
	free(buffer->memory);
	*buffer = (struct buffer){ 0 };
}
