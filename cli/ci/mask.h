/* Puts *** in place of secrets in a stream. How the stream is cut into pieces changes nothing. */
#pragma once

#include "common/base/buffer.h"

/* Zero but for `secrets`, none of which is empty. */
struct mask {
	struct strings secrets;
	struct buffer held; /* what may turn out to be the start of one */
	size_t hidden;      /* how much of that is the end of another */
	bool is_hiding;
};

/* Adds the texts to hide for a value: itself, and each of its lines, since line ends get changed.
 */
void mask_add(struct strings *secrets, const char *value);

/* Both append to `out` what is now decided, and fail only for lack of memory. */
int mask_feed(struct mask *mask, struct slice bytes, struct buffer *out);
/* If the stream `was_cut`, what is held may be all that came of a secret. */
int mask_end(struct mask *mask, bool was_cut, struct buffer *out);

/* Both, for a whole text. It appends the NUL too. */
int mask_text(struct strings secrets, const char *text, struct buffer *out);
