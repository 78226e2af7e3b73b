#include "runner/tools/loose.h"

#include "common/base/text.h"
#include "runner/tools/content.h"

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
	if (length != 2 && length != 3)
		return 1;

	uint32_t code = *bytes & (length == 2 ? 0x1f : 0x0f);

	for (size_t i = 1; i < length; i++)
		code = code << 6 | (bytes[i] & 0x3f);
	for (size_t i = 0; i < COUNT(lookalikes); i++)
		if (code >= lookalikes[i].first && code <= lookalikes[i].last) {
			*loose = lookalikes[i].plain;
			return length;
		}
	return 1;
}

size_t loose_blanks_at_end(struct slice text)
{
	size_t count = 0;

	while (count < text.size && text.bytes[text.size - count - 1] &&
	       strchr(" \t\r", text.bytes[text.size - count - 1]))
		count++;
	return count;
}

int loosen(struct slice text, struct buffer *out)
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

size_t loose_to_exact(struct slice text, struct slice loose, size_t offset)
{
	size_t at = 0;
	uint8_t unused;

	for (size_t lines = count_lines(loose.bytes, loose.bytes + offset); lines; lines--)
		at += line_at(text, at).size + 1;
	for (size_t column = offset - line_start(loose, offset); column && at < text.size; column--)
		at += take(text.bytes + at, text.size - at, &unused);
	return at;
}
