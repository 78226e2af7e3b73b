/* TEXT|OLD|NEW|OLD|NEW...: a file and the edits to it. */
#include "runner/tools/splice.h"
#include "tests/fuzz/fuzz.h"

#define EDITS_MAX 8

/* In a file of CRLFs, the new text's line feeds gain a CR. */
static bool is_new_text(struct slice written, struct slice wanted)
{
	for (size_t i = 0; i < wanted.size; i++) {
		uint8_t byte = take_byte(&written);

		if (byte == '\r' && wanted.bytes[i] == '\n')
			byte = take_byte(&written);
		if (byte != wanted.bytes[i])
			return false;
	}
	return written.size == 0;
}

/* Whether `after` is `head`, the edit's new text and `tail`. */
static bool is_spliced(struct slice after, struct slice head, const struct edit *edit,
		       struct slice tail)
{
	if (after.size < head.size + edit->new_text.size + tail.size)
		return false;

	struct slice middle = { after.bytes + head.size, after.size - head.size - tail.size };

	return same_bytes((struct slice){ after.bytes, head.size }, head) &&
	       is_new_text(middle, edit->new_text) &&
	       same_bytes(slice_from(after, after.size - tail.size), tail);
}

/* What the last of these edits adds to the work of the others must lie in its own place. */
static void check_last_edit(struct slice text, const struct edit *edits, size_t count)
{
	const struct edit *edit = &edits[count - 1];
	AUTO_BUFFER struct buffer before = { 0 };
	AUTO_BUFFER struct buffer after = { 0 };

	must(edit->start < edit->end && edit->end <= text.size);
	must(count == 1 || edit[-1].end <= edit->start);
	must(splice_apply(text, edits, count - 1, &before) == 0);
	must(splice_apply(text, edits, count, &after) == 0);

	struct slice tail = slice_from(text, edit->end);
	struct slice head = { buffer_bytes(&before),
			      buffer_size(&before) - (text.size - edit->start) };

	if (is_spliced(buffer_slice(&after), head, edit, tail))
		return;
	/* A place that starts inside a CRLF may take the whole of it. */
	must(edit->start > 0 && memcmp(text.bytes + edit->start - 1, "\r\n", 2) == 0);
	head.size--;
	must(is_spliced(buffer_slice(&after), head, edit, tail));
}

void fuzz(struct slice input, struct arena *arena)
{
	struct slice text = take_part(&input, arena);
	struct edit edits[EDITS_MAX];
	struct error err;
	size_t count = 0;

	for (; input.size && count < EDITS_MAX; count++) {
		edits[count] = (struct edit){ .old_text = take_part(&input, arena) };
		edits[count].new_text = take_part(&input, arena);
	}
	if (splice_locate(text, edits, count, "file", &err) < 0)
		return;
	for (size_t applied = 1; applied <= count; applied++)
		check_last_edit(text, edits, applied);
}
