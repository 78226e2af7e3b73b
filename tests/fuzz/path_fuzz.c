/* GLOB|PATH|CWD: a tool's path is resolved, and then matched as a search would match it. */
#include <fnmatch.h>

#include "runner/tools/call.h"
#include "runner/tools/glob.h"
#include "tests/fuzz/fuzz.h"

static bool is_ascii(const char *text)
{
	while (*text && !(*text & 0x80))
		text++;
	return !*text;
}

/*
 * fnmatch() has no ** or braces, reads classes, escapes and what is not ASCII in its own way, and
 * is slow over many stars.
 */
static bool suits_fnmatch(const char *glob, const char *path)
{
	size_t stars = 0;

	for (const char *at = glob; *at; at++)
		stars += *at == '*';
	return stars <= 3 && !strstr(glob, "**") && !strpbrk(glob, "[{\\") && is_ascii(glob) &&
	       is_ascii(path);
}

static bool fnmatch_matches(const char *glob, const char *path)
{
	const char *anchored = after_prefix(glob, "/") ?: after_prefix(glob, "./");

	for (const char *tail = path;; tail = strchr(tail, '/') + 1) {
		if (fnmatch(anchored ?: glob, tail, FNM_PATHNAME | FNM_NOESCAPE) == 0)
			return true;
		if (anchored || !strchr(tail, '/'))
			return false;
	}
}

static void check_matches_itself(const char *path)
{
	char glob[NAME_MAX * sizeof("[*]")], *end = stpcpy(glob, "/");

	for (const char *at = path; *at; at++)
		end += sprintf(end, strchr("*?[]{\\", *at) ? "[%c]" : "%c", *at);
	must(glob_matches(glob, path, false));
}

void fuzz(struct slice input, struct arena *arena)
{
	const char *glob = take_text(&input, arena), *given = take_text(&input, arena);
	char path[PATH_MAX], again[PATH_MAX];

	must(setenv("HOME", SANDBOX_HOME, 1) == 0);
	if (path_resolve(given, take_text(&input, arena), path) < 0)
		return;
	must(path_is_clean(path) || streq(path, "/"));
	/* Joining adds a slash, for which the very longest path has no room. */
	if (strlen(path) < PATH_MAX - 1)
		must(path_resolve(path, "/elsewhere", again) == 0 && streq(again, path));

	const char *relative = path + 1;
	bool matches = glob_matches(glob, relative, false);

	must(!suits_fnmatch(glob, relative) || matches == fnmatch_matches(glob, relative));
	/* Its time grows with the square of the length. */
	if (strlen(relative) <= NAME_MAX)
		check_matches_itself(relative);
}
