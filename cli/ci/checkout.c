#include "cli/ci/checkout.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "cli/git.h"
#include "cli/misc.h"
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

static void print_quoted(FILE *out, const char *lead, const char *text, size_t length)
{
	fprintf(out, "%s\"", lead);
	for (const char *at = text; at < text + length; at++)
		if (*at == '\n')
			fputs("\\n", out);
		else
			fprintf(out, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
	fputc('"', out);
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
static void print_setting(FILE *out, const char *key, char *value)
{
	const char *first = strchr(key, '.'), *last = strrchr(key, '.');

	fprintf(out, "[%.*s", (int)(first - key), key);
	if (last != first)
		print_quoted(out, " ", first + 1, (size_t)(last - first - 1));
	fprintf(out, "]\n\t%s", last + 1);
	if (value) {
		scrub_url(value);
		print_quoted(out, " = ", value, strlen(value));
	}
	fputc('\n', out);
}

static bool rewrite_config(char *listing, char **content)
{
	size_t size;
	FILE *out = allocated(open_memstream(content, &size));

	for (char *next = listing; *next;) {
		char *value = next;

		next += strlen(next) + 1;

		const char *key = strsep(&value, "\n");

		/* A remote's name can be its URL. */
		if (matches_any(key, harmless_keys) && !strstr(key, "://"))
			print_setting(out, key, value);
	}
	/* With no content, the file would go in as it is. */
	return fclose(out) == 0 && *content;
}

/* A .git; or a submodule's, which lies in one and has a name of any number of parts. */
static bool is_repository(const char *directory, const char *below)
{
	struct stat status;

	if (streq(strrchr(directory, '/') ?: "", "/.git") && strstr(below, "/.git/"))
		return true;
	return strstr(below, "/.git/modules/") &&
	       access(FORMAT("%s/objects", directory), F_OK) == 0 &&
	       stat(FORMAT("%s/HEAD", directory), &status) == 0 && S_ISREG(status.st_mode);
}

static bool is_part_of_repository(const char *directory, const char *part, const char *below)
{
	size_t length = strlen(directory) - MIN(strlen(directory), strlen(part));

	return streq(directory + length, part) &&
	       is_repository(FORMAT("%.*s", (int)length, directory), below);
}

/* Git LFS logs the GIT_ variables, which hold `git -c` values. Old releases log in `objects`. */
static bool is_lfs_log(const char *directory, const char *name, const char *below)
{
	return (is_part_of_repository(directory, "/lfs", below) && !streq(name, "objects")) ||
	       (is_part_of_repository(directory, "/lfs/objects", below) && streq(name, "logs"));
}

bool checkout_choose(const char *path, const char *below, char **content)
{
	const char *name = strrchr(path, '/') + 1;
	const char *directory = FORMAT("%.*s", (int)(name - 1 - path), path);

	if (streq(name, ".git-credentials") || is_lfs_log(directory, name, below))
		return false;
	if (!is_repository(directory, below) || matches_any(name, history))
		return true;
	if (!streq(name, "config") && !streq(name, "config.worktree"))
		return false;

	AUTO_FREE char *listing = git_list_settings(path);

	if (!listing)
		log_line("left out %s: git is missing here, or cannot read it", below + 1);
	return listing && rewrite_config(listing, content);
}
