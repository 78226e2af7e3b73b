#include "tests/fuzz/fuzz.h"

#include <limits.h>

static unsigned cutting_seed;

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	AUTO_ARENA struct arena arena = { 0 };

	cutting_seed = 0;
	for (size_t i = 0; i < size; i++)
		cutting_seed = cutting_seed * 31 + bytes[i];
	fuzz((struct slice){ bytes, size }, &arena);
	return 0;
}

void broken(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
	abort();
}

struct slice take_part(struct slice *left, struct arena *arena)
{
	const uint8_t *bar = memchr(left->bytes, '|', left->size);
	size_t size = bar ? (size_t)(bar - left->bytes) : left->size;
	uint8_t *copy = arena_alloc(arena, size, 1);

	must(copy);
	memcpy(copy, left->bytes, size);
	*left = slice_from(*left, bar ? size + 1 : size);
	return (struct slice){ copy, size };
}

const char *take_text(struct slice *left, struct arena *arena)
{
	struct slice part = take_part(left, arena);
	const char *start = (const char *)part.bytes;
	const char *text = arena_text(arena, start, strnlen(start, part.size));

	must(text);
	return text;
}

struct slice take_piece(struct slice *left)
{
	/* A piece of this size fits in an empty pipe. */
	size_t most = MIN(left->size, PIPE_BUF);
	struct slice piece = { left->bytes, most ? 1 + (size_t)rand_r(&cutting_seed) % most : 0 };

	*left = slice_from(*left, piece.size);
	return piece;
}

uint8_t take_byte(struct slice *left)
{
	if (left->size == 0)
		return 0;
	left->size--;
	return *left->bytes++;
}
