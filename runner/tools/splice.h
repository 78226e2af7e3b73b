/* Finds where each of a list of edits applies, and writes the text that results. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

struct edit {
	struct slice old_text, new_text;
	/* Filled in by splice_locate(). */
	size_t index, start, end;
};

/* Sorts the edits by position. `name` is the file's, for messages. */
int splice_locate(struct slice text, struct edit *edits, size_t count, const char *name,
		  struct error *err);

/*
 * Makes an edit for each place where this one's old text is, byte for byte, up to `max`. Returns
 * how many places there are. They are located and sorted.
 */
size_t splice_locate_all(struct slice text, struct edit edit, struct edit *edits, size_t max);

/* No byte outside the edits' own ranges changes. */
int splice_apply(struct slice text, const struct edit *edits, size_t count, struct buffer *out);
