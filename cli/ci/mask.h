/* Puts *** in place of secrets in a stream. How the stream is cut into pieces changes nothing. */
#pragma once

#include "common/base/buffer.h"

/* Zero but for `secrets`, none of which is empty. */
struct mask {
	struct strings secrets;
	struct buffer held; /* what may turn out to be the start of one */
	size_t hidden;      /* how much of that is the end of another */
	bool is_hiding;
	struct buffer shown;
};

/* Adds the texts to hide for a value: itself, and each of its lines, since line ends get changed.
 */
void mask_add(struct strings *secrets, const char *value);

/* Both return what is now decided, which is valid until the next call. */
struct slice mask_feed(struct mask *mask, struct slice bytes);
/* If the stream `was_cut`, what is held may be all that came of a secret. */
struct slice mask_end(struct mask *mask, bool was_cut);

/* For a whole text. The caller frees the result. */
char *mask_text(struct strings secrets, const char *text);
