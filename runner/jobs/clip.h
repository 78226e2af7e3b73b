/*
 * Keeps the head, the tail or both ends of one output, and counts all of it. What is kept depends
 * on the bytes alone, never on how they were split into writes, and no character is cut.
 */
#pragma once

#include "common/base/text.h"
#include "common/wire/message.h"

struct clip {
	uint64_t head_max, tail_max;
	uint64_t written;
	/* The head's last bytes wait here until it is known whether a cut follows them. */
	uint8_t seam[UTF8_CHAR_MAX - 1];
	size_t seam_at, seam_end;
	/* A ring, allocated when the head is full. The positions count from the head's end. */
	uint8_t *tail;
	uint64_t tail_at, tail_end;
};

void clip_init(struct clip *clip, uint64_t max_bytes, enum keep keep);
void clip_done(struct clip *clip);

/* How many more bytes will pass straight through clip_feed(). */
uint64_t clip_passable(const struct clip *clip);

/* Returns how many of the leading bytes the caller should send on now. */
size_t clip_feed(struct clip *clip, const uint8_t *bytes, size_t size);

/* After the last clip_feed(). Returns the size of the head. */
uint64_t clip_finish(struct clip *clip);
bool clip_truncated(const struct clip *clip);

/* After clip_finish(): up to `max` of the bytes that were held back. Empty when none is left. */
struct slice clip_take(struct clip *clip, size_t max);
bool clip_is_empty(const struct clip *clip);
