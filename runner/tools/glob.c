#include "runner/tools/glob.h"

#include <limits.h>

#include "common/base/text.h"

/* Deeper braces are plain characters. */
#define BRACES_MAX 8

/* reached[i] says that the pattern so far can match the first i characters. */
struct progress {
	const char *start, *end; /* of the pattern */
	uint32_t text[PATH_MAX];
	size_t size;
	bool reached[PATH_MAX];
};

/* A character's bytes as one number, which sorts as the character does. A stray byte is one too. */
static uint32_t take_character(const char **at)
{
	const uint8_t *bytes = (const uint8_t *)*at;
	size_t length = *bytes < 0x80 ? 1 : utf8_char_length(bytes, strnlen(*at, UTF8_CHAR_MAX));
	uint32_t character = *bytes;

	for (size_t i = 1; i < length; i++)
		character = character << 8 | bytes[i];
	*at += length ?: 1;
	return character;
}

static bool is_negated(const char *class)
{
	return class[1] == '!' || class[1] == '^';
}

/* Where the class that starts here is closed. NULL if it never is, or none starts. */
static const char *class_end(const char *at)
{
	if (*at != '[')
		return NULL;
	at += 1 + is_negated(at);
	return *at ? strchr(at + 1, ']') : NULL;
}

static bool class_has(const char *class, const char *end, uint32_t character)
{
	bool found = false;

	for (const char *at = class + 1 + is_negated(class); at < end;) {
		uint32_t first = take_character(&at), last = first;

		if (*at == '-' && at + 1 < end) {
			at++;
			last = take_character(&at);
		}
		found |= character >= first && character <= last;
	}
	return found != is_negated(class) && character != '/';
}

/* Returns the rest of the pattern, as the other match_ functions do. */
static const char *match_character(struct progress *progress, const char *at)
{
	const char *end = class_end(at), *rest = at + (*at == '\\' && at + 1 < progress->end);
	uint32_t wanted = take_character(&rest);

	for (size_t i = progress->size; i > 0; i--) {
		uint32_t character = progress->text[i - 1];

		progress->reached[i] =
			progress->reached[i - 1] && (end          ? class_has(at, end, character)
						     : *at == '?' ? character != '/'
								  : character == wanted);
	}
	progress->reached[0] = false;
	return end ? end + 1 : rest;
}

static const char *match_stars(struct progress *progress, const char *at)
{
	size_t stars = strspn(at, "*");

	for (size_t i = 0; i < progress->size; i++)
		progress->reached[i + 1] |=
			progress->reached[i] && (stars > 1 || progress->text[i] != '/');
	return at + stars;
}

/* Any number of whole directories, none included. */
static void pass_directories(struct progress *progress)
{
	bool has_begun = false;

	for (size_t i = 0; i < progress->size; i++) {
		has_begun |= progress->reached[i];
		progress->reached[i + 1] |= has_begun && progress->text[i] == '/';
	}
}

/* The comma or brace that ends the choice which starts here, or NULL. */
static const char *choice_end(const char *at)
{
	for (size_t depth = 0; *at; at++) {
		if (depth == 0 && (*at == ',' || *at == '}'))
			return at;
		depth += *at == '{';
		depth -= *at == '}';
		at = *at == '\\' && at[1] ? at + 1 : class_end(at) ?: at;
	}
	return NULL;
}

static bool opens_choices(const char *at)
{
	if (*at != '{')
		return false;
	while ((at = choice_end(at + 1)) && *at == ',')
		;
	return at;
}

static void match_part(struct progress *progress, const char *at, const char *end, size_t depth);

/* Each choice starts from the same offsets, so time does not multiply as in an expansion. */
static const char *match_choices(struct progress *progress, const char *at, size_t depth)
{
	bool before[PATH_MAX], after[PATH_MAX] = { false };
	size_t size = progress->size + 1;

	memcpy(before, progress->reached, size);
	for (const char *end; *at != '}' && (end = choice_end(at + 1)); at = end) {
		memcpy(progress->reached, before, size);
		match_part(progress, at + 1, end, depth + 1);
		for (size_t i = 0; i < size; i++)
			after[i] |= progress->reached[i];
	}
	memcpy(progress->reached, after, size);
	return at + 1;
}

static void match_part(struct progress *progress, const char *at, const char *end, size_t depth)
{
	while (at < end) {
		if (after_prefix(at, "**/") && at + strlen("**/") <= end &&
		    (at == progress->start || strchr("/{,", at[-1]))) {
			pass_directories(progress);
			at += strlen("**/");
		} else if (*at == '*') {
			at = match_stars(progress, at);
		} else if (depth < BRACES_MAX && opens_choices(at)) {
			at = match_choices(progress, at, depth);
		} else {
			at = match_character(progress, at);
		}
	}
}

bool glob_matches(const char *pattern, const char *path, bool is_directory)
{
	static struct progress progress;
	const char *anchored = after_prefix(pattern, "/") ?: after_prefix(pattern, "./");

	progress.start = anchored ?: pattern;
	progress.end = strchr(pattern, '\0');
	if (progress.end > progress.start && progress.end[-1] == '/') {
		if (!is_directory)
			return false;
		progress.end--;
	}

	bool has_slash = memchr(pattern, '/', (size_t)(progress.end - pattern));
	const char *text = has_slash || !strchr(path, '/') ? path : strrchr(path, '/') + 1;

	for (progress.size = 0; *text; progress.size++)
		progress.text[progress.size] = take_character(&text);
	memset(progress.reached, false, progress.size + 1);
	progress.reached[0] = true;
	if (has_slash && !anchored)
		pass_directories(&progress);
	match_part(&progress, progress.start, progress.end, 0);
	return progress.reached[progress.size];
}
