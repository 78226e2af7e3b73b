/* Decompresses a body in gzip's or zlib's format, a piece at a time. */
#pragma once

#include "common/base/error.h"

struct decoder *decoder_new(void);
void decoder_free(struct decoder *decoder);

/* The next piece, which may be empty. `input` must start with all that is not yet used up. */
int decoder_peek(struct decoder *decoder, struct slice input, struct slice *piece,
		 struct error *err);

/*
 * Moves past so much of the piece, and returns how much input is now used up. The last byte of
 * that waits until all that it stands for has been taken, so the caller always comes back for it.
 */
size_t decoder_take(struct decoder *decoder, size_t size);

/* Fails unless the input ended where a stream did. */
int decoder_finish(const struct decoder *decoder, struct error *err);
