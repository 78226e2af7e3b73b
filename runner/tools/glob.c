#include "runner/tools/glob.h"

#include <limits.h>

#include "common/base/util.h"

/* reached[i] says that the pattern so far can match the first i bytes. */
struct progress {
	const uint8_t *text;
	size_t size;
	bool reached[PATH_MAX];
};

/* The length of the class that starts here, or 0 if it is never closed. */
static size_t class_length(const char *pattern)
{
	const char *first = pattern + 1 + (pattern[1] == '!');
	const char *end = *first ? strchr(first + 1, ']') : NULL;

	return end ? (size_t)(end - pattern) + 1 : 0;
}

static bool class_has(const uint8_t *class, size_t length, uint8_t byte)
{
	bool is_negated = class[1] == '!', found = false;

	for (size_t i = 1 + is_negated; i < length - 1; i++) {
		bool is_range = i + 2 < length - 1 && class[i + 1] == '-';

		found |= byte >= class[i] && byte <= class[is_range ? i + 2 : i];
		i += is_range ? 2 : 0;
	}
	return found != is_negated && byte != '/';
}

/* Returns how much of the pattern it used, as the next two do. */
static size_t match_byte(struct progress *progress, const char *pattern)
{
	size_t length = *pattern == '[' ? class_length(pattern) : 0;

	for (size_t i = progress->size; i > 0; i--) {
		uint8_t byte = progress->text[i - 1];

		progress->reached[i] = progress->reached[i - 1] &&
				       (length ? class_has((const uint8_t *)pattern, length, byte)
					: *pattern == '?' ? byte != '/'
							  : byte == (uint8_t)*pattern);
	}
	progress->reached[0] = false;
	return length ?: 1;
}

static size_t match_stars(struct progress *progress, const char *pattern)
{
	size_t stars = strspn(pattern, "*");

	for (size_t i = 0; i < progress->size; i++)
		progress->reached[i + 1] |=
			progress->reached[i] && (stars > 1 || progress->text[i] != '/');
	return stars;
}

/* Any number of whole directories, none included. */
static size_t match_directories(struct progress *progress)
{
	bool has_begun = false;

	for (size_t i = 0; i < progress->size; i++) {
		has_begun |= progress->reached[i];
		progress->reached[i + 1] |= has_begun && progress->text[i] == '/';
	}
	return strlen("**/");
}

bool glob_matches(const char *pattern, const char *path)
{
	static struct progress progress;
	bool has_slash = strchr(pattern, '/');
	const char *anchored = after_prefix(pattern, "/") ?: after_prefix(pattern, "./");
	const char *text = has_slash || !strchr(path, '/') ? path : strrchr(path, '/') + 1;

	progress.text = (const uint8_t *)text;
	progress.size = strlen(text);
	memset(progress.reached, false, progress.size + 1);
	progress.reached[0] = true;
	if (has_slash && !anchored)
		match_directories(&progress);
	for (const char *at = anchored ?: pattern; *at;)
		at += after_prefix(at, "**/") && (at == pattern || at[-1] == '/')
			      ? match_directories(&progress)
		      : *at == '*' ? match_stars(&progress, at)
				   : match_byte(&progress, at);
	return progress.reached[progress.size];
}
