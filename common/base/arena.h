/* Memory that is freed all at once. Zero is an empty arena. */
#pragma once

#include "common/base/util.h"

struct arena {
	struct arena_block *blocks;
	bool has_failed; /* some call returned NULL, for a caller that checks only once */
};

/* Zeroed memory, or NULL. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);

/* A terminated copy, or NULL. */
char *arena_text(struct arena *arena, const char *text, size_t length);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF(2, 3);

void arena_done(struct arena *arena);

#define AUTO_ARENA __attribute__((cleanup(arena_done)))
