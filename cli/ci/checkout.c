#include "cli/ci/checkout.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "cli/git.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/text.h"

/* What passes at the top of a repository. Not FETCH_HEAD or `logs`, where git notes URLs. */
static const char *const history[] = { "HEAD",     "ORIG_HEAD", "index",   "sharedindex.*", "info",
				       "lfs",      "modules",   "objects", "packed-refs",   "refs",
				       "reftable", "shallow",   NULL };

static const char *const harmless_keys[] = { "branch.*.merge",
					     "branch.*.remote",
					     "core.autocrlf",
					     "core.bare",
					     "core.eol",
					     "core.filemode",
					     "core.ignorecase",
					     "core.repositoryformatversion",
					     "core.sparsecheckout*",
					     "core.symlinks",
					     "core.worktree",
					     "extensions.*",
					     "remote.*.fetch",
					     "remote.*.partialclonefilter",
					     "remote.*.promisor",
					     "remote.*.url",
					     "submodule.*active",
					     "submodule.*.url",
					     "user.email",
					     "user.name",
					     NULL };

static bool matches_any(const char *text, const char *const *patterns)
{
	for (; *patterns; patterns++)
		if (fnmatch(*patterns, text, 0) == 0)
			return true;
	return false;
}

static int append_quoted(struct buffer *out, const char *text, size_t length)
{
	int failed = buffer_append(out, "\"", 1);

	for (const char *at = text; at < text + length; at++)
		failed |= *at == '\n' ? buffer_printf(out, "\\n")
				      : buffer_printf(out, "%s%c", strchr("\"\\", *at) ? "\\" : "",
						      *at);
	return failed | buffer_append(out, "\"", 1);
}

/* In place. A token can be a URL's user, its password or in its query. */
static void scrub_url(char *value)
{
	char *host = strstr(value, "://");

	if (!host)
		return;
	host += strlen("://");

	host[strcspn(host, "?#")] = '\0';

	const char *login_end = memrchr(host, '@', strcspn(host, "/"));
	const char *colon = memchr(host, ':', strcspn(host, "/"));

	/* A password with a slash or a query's mark in it looks like a port that is no number. */
	if (!login_end && colon && *host != '[' &&
	    !strchr("/", colon[1 + strspn(colon + 1, CHARS_DIGIT)]))
		*host = '\0';
	else if (login_end)
		memmove(host, login_end + 1, strlen(login_end));
}

/* A key is SECTION.NAME or SECTION.SUBSECTION.NAME. */
static int append_setting(struct buffer *out, const char *key, char *value)
{
	const char *first = strchr(key, '.'), *last = strrchr(key, '.');
	int failed = buffer_printf(out, "[%.*s", (int)(first - key), key);

	if (last != first) {
		failed |= buffer_append(out, " ", 1);
		failed |= append_quoted(out, first + 1, (size_t)(last - first - 1));
	}
	failed |= buffer_printf(out, "]\n\t%s", last + 1);
	if (value) {
		scrub_url(value);
		failed |= buffer_printf(out, " = ");
		failed |= append_quoted(out, value, strlen(value));
	}
	return failed | buffer_append(out, "\n", 1);
}

static int rewrite_config(const char *path, struct buffer *out)
{
	AUTO_FREE char *listing = git_list_settings(path);
	int failed = listing ? 0 : -1;

	for (char *next = listing; !failed && *next;) {
		char *value = next;

		next += strlen(next) + 1;

		const char *key = strsep(&value, "\n");

		/* A remote's name can be its URL. */
		if (matches_any(key, harmless_keys) && !strstr(key, "://"))
			failed = append_setting(out, key, value);
	}
	return failed;
}

/* A .git; or a submodule's, which lies in one and has a name of any number of parts. */
static bool is_repository(const char *directory, const char *below)
{
	char objects[PATH_MAX], head[PATH_MAX];
	struct stat status;

	if (streq(strrchr(directory, '/') ?: "", "/.git") && strstr(below, "/.git/"))
		return true;
	return strstr(below, "/.git/modules/") &&
	       path_format(objects, "%s/objects", directory) == 0 &&
	       path_format(head, "%s/HEAD", directory) == 0 && access(objects, F_OK) == 0 &&
	       stat(head, &status) == 0 && S_ISREG(status.st_mode);
}

static bool is_part_of_repository(const char *directory, const char *part, const char *below)
{
	size_t length = strlen(directory) - MIN(strlen(directory), strlen(part));
	char repository[PATH_MAX];

	return streq(directory + length, part) &&
	       path_format(repository, "%.*s", (int)length, directory) == 0 &&
	       is_repository(repository, below);
}

/* Git LFS logs the GIT_ variables, which hold `git -c` values. Old releases log in `objects`. */
static bool is_lfs_log(const char *directory, const char *name, const char *below)
{
	return (is_part_of_repository(directory, "/lfs", below) && !streq(name, "objects")) ||
	       (is_part_of_repository(directory, "/lfs/objects", below) && streq(name, "logs"));
}

enum pack_choice checkout_choose(const char *path, const char *below, struct buffer *content)
{
	const char *name = strrchr(path, '/') + 1;
	char directory[PATH_MAX];

	path_format(directory, "%.*s", (int)(name - 1 - path), path);
	if (streq(name, ".git-credentials") || is_lfs_log(directory, name, below))
		return PACK_NOT;
	if (!is_repository(directory, below) || matches_any(name, history))
		return PACK_AS_IT_IS;
	if (!streq(name, "config") && !streq(name, "config.worktree"))
		return PACK_NOT;
	if (rewrite_config(path, content) == 0)
		return PACK_INSTEAD;
	log_line("left out %s: git is missing here, or cannot read it", below + 1);
	return PACK_NOT;
}
