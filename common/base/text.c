#include "common/base/text.h"

#include <stdio.h>

static size_t promised_length(uint8_t lead)
{
	if (lead < 0x80)
		return 1;
	if (lead < 0xc2 || lead > 0xf4)
		return 0;
	return lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

/* Whether these bytes could start a character: no overlong form, surrogate or excess value. */
static bool is_valid_start(const uint8_t *bytes, size_t size)
{
	for (size_t i = 1; i < size; i++)
		if (!utf8_is_continuation(bytes[i]))
			return false;
	if (size < 2)
		return true;
	switch (bytes[0]) {
	case 0xe0:
		return bytes[1] >= 0xa0;
	case 0xed:
		return bytes[1] < 0xa0;
	case 0xf0:
		return bytes[1] >= 0x90;
	case 0xf4:
		return bytes[1] < 0x90;
	default:
		return true;
	}
}

size_t utf8_char_length(const uint8_t *bytes, size_t size)
{
	size_t length = size ? promised_length(bytes[0]) : 0;

	return length <= size && is_valid_start(bytes, length) ? length : 0;
}

size_t utf8_unfinished(const uint8_t *bytes, size_t size)
{
	for (size_t held = 1; held < UTF8_CHAR_MAX && held <= size; held++) {
		const uint8_t *lead = bytes + size - held;

		if (!utf8_is_continuation(*lead))
			return promised_length(*lead) > held && is_valid_start(lead, held) ? held
											   : 0;
	}
	return 0;
}

uint32_t utf8_code_point(const uint8_t *bytes, size_t length)
{
	uint32_t point = length == 1 ? *bytes : *bytes & 0x7fU >> length;

	for (size_t i = 1; i < length; i++)
		point = point << 6 | (bytes[i] & 0x3f);
	return point;
}

/*
 * What shows as nothing or as a blank, breaks a line, or reorders it: Unicode 16's categories Cf,
 * Zl, Zp and Zs, its Default_Ignorable_Code_Point, the blank Braille cell and U+FFFC. The locale
 * is no help, since iswprint() passes most of them.
 */
static bool is_invisible(uint32_t point)
{
	static const uint32_t ranges[][2] = {
		{ 0xa0, 0xa0 },       { 0xad, 0xad },       { 0x34f, 0x34f },
		{ 0x600, 0x605 },     { 0x61c, 0x61c },     { 0x6dd, 0x6dd },
		{ 0x70f, 0x70f },     { 0x890, 0x891 },     { 0x8e2, 0x8e2 },
		{ 0x115f, 0x1160 },   { 0x1680, 0x1680 },   { 0x17b4, 0x17b5 },
		{ 0x180b, 0x180f },   { 0x2000, 0x200f },   { 0x2028, 0x202f },
		{ 0x205f, 0x206f },   { 0x2800, 0x2800 },   { 0x3000, 0x3000 },
		{ 0x3164, 0x3164 },   { 0xfe00, 0xfe0f },   { 0xfeff, 0xfeff },
		{ 0xffa0, 0xffa0 },   { 0xfff0, 0xfffc },   { 0x110bd, 0x110bd },
		{ 0x110cd, 0x110cd }, { 0x13430, 0x1343f }, { 0x1bca0, 0x1bca3 },
		{ 0x1d173, 0x1d17a }, { 0xe0000, 0xe0fff },
	};

	for (size_t i = 0; i < COUNT(ranges) && point >= ranges[i][0]; i++)
		if (point <= ranges[i][1])
			return true;
	return false;
}

void text_escape(char *out, size_t capacity, const char *text)
{
	const uint8_t *at = (const uint8_t *)text;
	size_t used = 0;

	for (size_t left = strlen(text), length; left; at += length, left -= length) {
		char shown[sizeof("\\U00000000")] = "";
		uint32_t point =
			(length = utf8_char_length(at, left)) ? utf8_code_point(at, length) : 0;

		if (point < ' ' || (point >= 0x7f && point < 0xa0)) {
			snprintf(shown, sizeof(shown), "\\x%02x", *at);
			length = 1;
		} else if (is_invisible(point)) {
			snprintf(shown, sizeof(shown), point > 0xffff ? "\\U%08x" : "\\u%04x",
				 point);
		} else {
			memcpy(shown, at, length);
		}
		if (used + strlen(shown) >= capacity)
			break;
		used = (size_t)(stpcpy(out + used, shown) - out);
	}
	out[used] = '\0';
}

bool text_is_made_of(const char *text, const char *allowed)
{
	return *text && text[strspn(text, allowed)] == '\0';
}

bool text_is_name(const char *text)
{
	return text_is_made_of(text, CHARS_ALNUM "._-") && strchr(CHARS_ALNUM, text[0]) &&
	       strlen(text) <= NAME_MAX_LENGTH;
}

static size_t edit_distance(const char *a, const char *b)
{
	size_t row[NAME_MAX_LENGTH + 1];
	size_t a_length = strnlen(a, NAME_MAX_LENGTH), b_length = strnlen(b, NAME_MAX_LENGTH);

	for (size_t j = 0; j <= b_length; j++)
		row[j] = j;
	for (size_t i = 1; i <= a_length; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= b_length; j++) {
			size_t replaced = diagonal + (a[i - 1] != b[j - 1]);

			diagonal = row[j];
			row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[b_length];
}

const char *text_nearest(const char *word, struct strings candidates)
{
	const char *best = NULL;
	size_t best_distance = SIZE_MAX;

	for (size_t i = 0; i < candidates.count; i++) {
		const char *candidate = candidates.items[i];
		size_t distance = edit_distance(word, candidate);

		/* An abbreviation is a closer miss than its length suggests. */
		if (after_prefix(candidate, word) || after_prefix(word, candidate))
			distance = MIN(distance, 2);
		if (distance < best_distance) {
			best = candidate;
			best_distance = distance;
		}
	}
	return best;
}

bool text_is_near(const char *word, const char *candidate)
{
	return 3 * edit_distance(word, candidate) <= strlen(word) + 2 ||
	       (strlen(word) > 2 && after_prefix(candidate, word)) || after_prefix(word, candidate);
}
