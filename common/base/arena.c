#include "common/base/arena.h"

#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

/* One allocation each, so that sanitizers see the end of every object. */
struct arena_block {
	struct arena_block *next;
	max_align_t memory[];
};

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
	bool fits = !size || count <= SIZE_MAX / 2 / size;
	struct arena_block *block = fits ? calloc(1, sizeof(*block) + count * size) : NULL;

	arena->has_failed |= !block;
	if (!block)
		return NULL;
	block->next = arena->blocks;
	arena->blocks = block;
	return block->memory;
}

char *arena_text(struct arena *arena, const char *text, size_t length)
{
	char *copy = arena_alloc(arena, length + 1, 1);

	if (copy && length)
		memcpy(copy, text, length);
	return copy;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
	char *text;
	va_list args;

	va_start(args, format);
	int length = vasprintf(&text, format, args);
	va_end(args);
	arena->has_failed |= length < 0;
	if (length < 0)
		return NULL;

	char *copy = arena_text(arena, text, (size_t)length);

	free(text);
	return copy;
}

void arena_done(struct arena *arena)
{
	while (arena->blocks) {
		struct arena_block *block = arena->blocks;

		arena->blocks = block->next;
		free(block);
	}
	arena->has_failed = false;
}
