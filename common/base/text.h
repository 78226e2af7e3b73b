/* Bytes that may or may not be UTF-8, and text that someone else wrote. */
#pragma once

#include "common/base/util.h"

#define UTF8_CHAR_MAX 4

#define CHARS_DIGIT "0123456789"
#define CHARS_HEX CHARS_DIGIT "abcdef"
#define CHARS_LOWER "abcdefghijklmnopqrstuvwxyz"
#define CHARS_ALNUM CHARS_DIGIT CHARS_LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

static inline bool utf8_is_continuation(uint8_t byte)
{
	return (byte & 0xc0) == 0x80;
}

/* The length of the valid character that starts here, or 0. */
size_t utf8_char_length(const uint8_t *bytes, size_t size);
uint32_t utf8_code_point(const uint8_t *bytes, size_t length);

/* How many bytes at the end begin a character that they do not finish: 0 to 3. */
size_t utf8_unfinished(const uint8_t *bytes, size_t size);

/* How much of the text fits into `max` bytes, with no character cut. */
static inline size_t utf8_fitting(struct slice text, size_t max)
{
	return text.size <= max ? text.size : max - utf8_unfinished(text.bytes, max);
}

/*
 * Copies as much of a text as fits, for a log or a terminal. Control characters and invalid bytes
 * become \xNN, and characters that are invisible or change the direction \uNNNN or \UNNNNNNNN.
 */
void text_escape(char *out, size_t capacity, const char *text);

/* Whether the text is not empty and has only these characters. */
bool text_is_made_of(const char *text, const char *allowed);

#define NAME_MAX_LENGTH 64
#define NAME_RULE "1 to 64 letters, digits, '.', '_' or '-', starting with a letter or digit"

/* For sandboxes, profiles and tenants. */
bool text_is_name(const char *text);

/* The candidate that `word` is most like, for "did you mean". NULL if there is none. */
const char *text_nearest(const char *word, struct strings candidates);
/* Whether one could be a slip for the other, so that a suggestion would not mislead. */
bool text_is_near(const char *word, const char *candidate);
