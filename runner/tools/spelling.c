#include "runner/tools/spelling.h"

#include <sys/stat.h>

#include "common/base/text.h"
#include "runner/tools/call.h"

#define BLANKS " \t\r\n"

/* What cannot be looked at may be there. */
static bool is_missing(const char *path, const char *cwd)
{
	char full[PATH_MAX];

	return path_resolve(path, cwd, full) == 0 && lstat(full, &(struct stat){ 0 }) < 0 &&
	       (errno == ENOENT || errno == ENOTDIR);
}

static bool replace_start(char *path, const char *start, const char *shorter)
{
	const char *rest = after_prefix(path, start);

	if (!rest || (*rest && *rest != '/'))
		return false;
	memmove(mempcpy(path, shorter, strlen(shorter)), rest, strlen(rest) + 1);
	return true;
}

static void decode_percents(char *path)
{
	char *out = path;

	for (const char *at = path; *at; at++, out++) {
		*out = *at;
		if (*at == '%' && strspn(at + 1, CHARS_HEX "ABCDEF") >= 2 &&
		    !after_prefix(at, "%00")) {
			*out = (char)strtol((const char[]){ at[1], at[2], '\0' }, NULL, 16);
			at += 2;
		}
	}
	*out = '\0';
}

static void copy_unquoted(const char *path, char out[static PATH_MAX])
{
	size_t size = strlen(path += strspn(path, BLANKS));

	while (size && strchr(BLANKS, path[size - 1]))
		size--;

	size_t quotes = size > 2 && strchr("\"'`", *path) && path[size - 1] == *path;

	snprintf(out, PATH_MAX, "%.*s", (int)(size - 2 * quotes), path + quotes);
}

/* A backslash escapes a space or a bracket, and otherwise stands for a slash. */
static void drop_backslashes(char *path)
{
	char *out = path;

	for (const char *at = path; *at; at++)
		if (*at != '\\')
			*out++ = *at;
		else if (!at[1] || !strchr(" ()[]'&", at[1]))
			*out++ = '/';
	*out = '\0';
}

const char *spelling_mend(const char *path, const char *cwd, char room[static PATH_MAX])
{
	if (!is_missing(path, cwd))
		return path;
	copy_unquoted(path, room);
	if (replace_start(room, "file://localhost", "") || replace_start(room, "file://", "")) {
		decode_percents(room);
		return room;
	}
	if (replace_start(room, "$HOME", "~") || replace_start(room, "${HOME}", "~") ||
	    replace_start(room, "$PWD", "."))
		return room;
	/* A new file may have quotes in its name, but no quotes start in one name and end in
	 * another. */
	if (strchr(room, '/') && !strchr(room, '\\'))
		return room;
	drop_backslashes(room);
	return *room && !is_missing(room, cwd) ? room : path;
}
