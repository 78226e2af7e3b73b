#include "runner/tools/splice.h"

#include "runner/tools/content.h"

/*
 * The loose form of a text is how a model is apt to retype it: with no space at the ends of lines,
 * and plain quotes, dashes and spaces for typographic ones. Line feeds are kept, so line n stays
 * line n.
 */
static const struct {
	uint32_t first, last;
	uint8_t plain;
} lookalikes[] = {
	{ 0x2018, 0x201b, '\'' }, { 0x201c, 0x201f, '"' }, { 0x2010, 0x2015, '-' },
	{ 0x2212, 0x2212, '-' },  { 0x00a0, 0x00a0, ' ' }, { 0x2002, 0x200a, ' ' },
	{ 0x202f, 0x202f, ' ' },  { 0x205f, 0x205f, ' ' }, { 0x3000, 0x3000, ' ' },
};

/* Gives the next byte of the loose form, and returns how many bytes it stands for. */
static size_t take(const uint8_t *bytes, size_t size, uint8_t *loose)
{
	size_t length = *bytes < 0x80 ? 1 : utf8_char_length(bytes, size);

	*loose = *bytes;
	if (length < 2)
		return 1;

	uint32_t code = utf8_code_point(bytes, length);

	for (size_t i = 0; i < COUNT(lookalikes); i++)
		if (code >= lookalikes[i].first && code <= lookalikes[i].last) {
			*loose = lookalikes[i].plain;
			return length;
		}
	return 1;
}

/* How many bytes the loose form drops from the end. */
static size_t loose_blanks_at_end(struct slice text)
{
	size_t count = 0;

	while (count < text.size && text.bytes[text.size - count - 1] &&
	       strchr(" \t\r", text.bytes[text.size - count - 1]))
		count++;
	return count;
}

static int loosen(struct slice text, struct buffer *out)
{
	uint8_t *loose = buffer_reserve(out, text.size);
	size_t size = 0;

	if (!loose)
		return -1;
	for (size_t at = 0; at < text.size;) {
		struct slice line = line_at(text, at);

		at += line.size + 1;
		line.size -= loose_blanks_at_end(line);
		for (size_t i = 0; i < line.size;)
			i += take(line.bytes + i, line.size - i, &loose[size++]);
		if (at <= text.size)
			loose[size++] = '\n';
	}
	buffer_commit(out, size);
	return 0;
}

/* The offset in `text` of what stands at `offset` in its loose form. */
static size_t loose_to_exact(struct slice text, struct slice loose, size_t offset)
{
	size_t at = 0;
	uint8_t unused;

	for (size_t lines = count_lines(loose.bytes, loose.bytes + offset); lines; lines--)
		at += line_at(text, at).size + 1;
	for (size_t column = offset - line_start(loose, offset); column && at < text.size; column--)
		at += take(text.bytes + at, text.size - at, &unused);
	return at;
}

/* Counts those that do not overlap. */
static size_t find_all(struct slice text, struct slice wanted, size_t *first)
{
	size_t count = 0;

	for (size_t at = 0; wanted.size; count++) {
		const uint8_t *found =
			memmem(text.bytes + at, text.size - at, wanted.bytes, wanted.size);

		if (!found)
			break;
		at = (size_t)(found - text.bytes);
		if (count == 0)
			*first = at;
		at += wanted.size;
	}
	return count;
}

/*
 * The blanks at the end of an old text need not be the end of a line. So they must be in the file,
 * or the file's line must end there; otherwise "n = 1 " would match the start of "n = 100".
 */
static bool match_loosely(struct slice text, struct slice loose, size_t at, struct slice wanted,
			  struct edit *edit)
{
	size_t blanks = loose_blanks_at_end(edit->old_text);

	edit->start = loose_to_exact(text, loose, at);
	edit->end = loose_to_exact(text, loose, at + wanted.size);

	struct slice rest = line_at(text, edit->end);

	if (blanks <= rest.size &&
	    memcmp(rest.bytes, edit->old_text.bytes + edit->old_text.size - blanks, blanks) == 0)
		edit->end += blanks;
	else if (loose_blanks_at_end(rest) == rest.size)
		edit->end += rest.size - (rest.size && rest.bytes[rest.size - 1] == '\r');
	else
		return false;
	/* Line feeds alone would match anywhere. */
	return count_lines(wanted.bytes, wanted.bytes + wanted.size) < wanted.size;
}

static int locate(struct slice text, struct slice loose, struct edit *edit, const char *name,
		  struct error *err)
{
	AUTO_BUFFER struct buffer wanted = { 0 };
	size_t loose_at = 0;

	if (loosen(edit->old_text, &wanted) < 0)
		return error_no_memory(err);

	size_t exact_count = find_all(text, edit->old_text, &edit->start);
	size_t loose_count = find_all(loose, buffer_slice(&wanted), &loose_at);
	size_t count = MAX(exact_count, loose_count);

	edit->end = edit->start + edit->old_text.size;
	if (count == 0 || (count == 1 && !exact_count &&
			   !match_loosely(text, loose, loose_at, buffer_slice(&wanted), edit)))
		return error_set(err, ERR_INVALID,
				 "could not find edits[%zu].old_text in %.700s, it must match the "
				 "file's current content exactly",
				 edit->index, name);
	if (count > 1)
		return error_set(
			err, ERR_INVALID,
			"found %zu occurrences of edits[%zu].old_text in %.700s, it must be unique",
			count, edit->index, name);
	return 0;
}

static int by_position(const void *a, const void *b)
{
	const struct edit *left = a, *right = b;

	if (left->start != right->start)
		return left->start < right->start ? -1 : 1;
	return left->index < right->index ? -1 : 1;
}

int splice_locate(struct slice text, struct edit *edits, size_t count, const char *name,
		  struct error *err)
{
	AUTO_BUFFER struct buffer loose = { 0 };

	if (loosen(text, &loose) < 0)
		return error_no_memory(err);
	for (size_t i = 0; i < count; i++) {
		edits[i].index = i;
		if (locate(text, buffer_slice(&loose), &edits[i], name, err) < 0)
			return -1;
	}
	qsort(edits, count, sizeof(*edits), by_position);
	for (size_t i = 1; i < count; i++)
		if (edits[i].start < edits[i - 1].end)
			return error_set(err, ERR_INVALID,
					 "edits[%zu] and edits[%zu] overlap in %.700s; merge them "
					 "into one edit or target disjoint regions",
					 edits[i - 1].index, edits[i].index, name);
	return 0;
}

size_t splice_locate_all(struct slice text, struct edit edit, struct edit *edits, size_t max)
{
	size_t count = 0;

	for (const uint8_t *at = text.bytes;
	     edit.old_text.size && (at = memmem(at, (size_t)(text.bytes + text.size - at),
						edit.old_text.bytes, edit.old_text.size));
	     at += edit.old_text.size, count++) {
		edit.start = (size_t)(at - text.bytes);
		edit.end = edit.start + edit.old_text.size;
		if (count < max)
			edits[count] = edit;
	}
	return count;
}

/* Whether the lines here end in CRLF. A last line with no ending goes by the one before. */
static bool has_crlf_at(struct slice text, size_t offset)
{
	size_t end = offset + line_at(text, offset).size;

	if (end == text.size)
		end = MAX(line_start(text, offset), 1) - 1;
	return end > 0 && text.bytes[end - 1] == '\r';
}

static int append_with_crlf(struct slice text, struct buffer *out)
{
	uint8_t *room = buffer_reserve(out, 2 * text.size);
	size_t size = 0;

	if (!room)
		return -1;
	for (size_t i = 0; i < text.size; i++) {
		if (text.bytes[i] == '\n' && (i == 0 || text.bytes[i - 1] != '\r'))
			room[size++] = '\r';
		room[size++] = text.bytes[i];
	}
	buffer_commit(out, size);
	return 0;
}

int splice_apply(struct slice text, const struct edit *edits, size_t count, struct buffer *out)
{
	size_t at = 0;

	for (const struct edit *edit = edits; edit < edits + count; at = edit++->end) {
		/* A caller who wrote no CR has not seen the file's, and would mix line endings. */
		bool needs_crlf = has_crlf_at(text, edit->start) &&
				  !memchr(edit->old_text.bytes, '\r', edit->old_text.size);
		bool splits_crlf =
			needs_crlf && edit->start > at && text.bytes[edit->start] == '\n';

		if (buffer_append(out, text.bytes + at, edit->start - at - splits_crlf) < 0 ||
		    (needs_crlf
			     ? append_with_crlf(edit->new_text, out)
			     : buffer_append(out, edit->new_text.bytes, edit->new_text.size)) < 0)
			return -1;
	}
	return buffer_append(out, text.bytes + at, text.size - at);
}
