/* Overwrites each occurrence of some texts in a stream with stars, wherever the stream is cut. */
#pragma once

#include "common/base/buffer.h"

struct mask {
	struct strings texts;
	struct buffer bytes; /* from the start of what may yet become one of them */
	size_t given;        /* how many of those have been given out */
	size_t settled;      /* and how many are of no more use */
};

/* In a whole text. */
void mask_apply(struct strings texts, uint8_t *bytes, size_t size);

/* Replaces `bytes` with those that may now go on, which last until the next call. */
int mask_pass(struct mask *mask, struct slice *bytes, bool is_last);
