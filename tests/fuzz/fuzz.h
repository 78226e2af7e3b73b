/*
 * Each *_fuzz.c is one libFuzzer target. Its first inputs are those in corpus/NAME.tar.gz, and the
 * lines of seeds/NAME, each of which is a format for the shell's printf.
 */
#pragma once

#include <stdio.h>

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* A target defines this. The arena is freed after each input. */
void fuzz(struct slice input, struct arena *arena);

/* Not assert(), which the usual build type compiles away. */
#define must(condition) ((condition) ? (void)0 : broken(__FILE__, __LINE__, #condition))

_Noreturn void broken(const char *file, int line, const char *condition);

/*
 * These take what comes before the next '|', or all that is left. It is a copy, so that
 * AddressSanitizer sees a read past its end.
 */
struct slice take_part(struct slice *left, struct arena *arena);
const char *take_text(struct slice *left, struct arena *arena);

/* The next piece of a stream, as a read might return it. One input is always cut the same way. */
struct slice take_piece(struct slice *left);

/* 0 when nothing is left. */
uint8_t take_byte(struct slice *left);

static inline bool same_bytes(struct slice a, struct slice b)
{
	return a.size == b.size && (a.size == 0 || memcmp(a.bytes, b.bytes, a.size) == 0);
}

static inline struct slice slice_from(struct slice whole, size_t start)
{
	must(start <= whole.size);
	return (struct slice){ whole.bytes + start, whole.size - start };
}
