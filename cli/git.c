#include "cli/git.h"

#include <sys/stat.h>

#include "cli/misc.h"
#include "common/base/io.h"

#define GIT "/usr/bin/env", "git"

/* NULL if git is missing or fails. Our questions run nothing of the repository's. */
static char *run_git(const char *const *argv)
{
	struct error ignored;
	char *text = NULL;

	return program_output(argv, environ, -1, -1, &text, &ignored) == 0 ? text : NULL;
}

char *git_list_settings(const char *file)
{
	const char *argv[] = { GIT,      "-C",     "/",      "config", "--no-includes",
			       "--null", "--list", "--file", file,     NULL };
	struct stat status;

	return stat(file, &status) == 0 && S_ISREG(status.st_mode) ? run_git(argv) : NULL;
}

/* The last value of the key in such a list; or NULL. */
static const char *find_setting(const char *listing, const char *key)
{
	const char *found = NULL;

	for (const char *each = listing ?: ""; *each; each += strlen(each) + 1)
		found = after_prefix(each, FORMAT("%s\n", key)) ?: found;
	return found;
}

json_t *git_find_identity(const char *directory)
{
	static const char *const keys[] = { "user.name", "user.email" };
	const char *argv[] = { GIT,      "-C",           directory,  "config",
			       "--null", "--get-regexp", "^user\\.", NULL };
	AUTO_FREE char *listing = run_git(argv);
	json_t *identity = allocated(json_object());

	for (size_t i = 0; i < COUNT(keys); i++)
		json_object_set_new(identity, keys[i], json_string(find_setting(listing, keys[i])));
	return identity;
}

void git_add_identity(json_t *env, const char *directory)
{
	AUTO_JSON json_t *identity = git_find_identity(directory);
	const char *key;
	json_t *value;
	size_t count = 0;

	json_object_foreach(identity, key, value) {
		json_object_set_new(env, FORMAT("GIT_CONFIG_KEY_%zu", count), json_string(key));
		json_object_set(env, FORMAT("GIT_CONFIG_VALUE_%zu", count), value);
		json_object_set_new(env, "GIT_CONFIG_COUNT", json_sprintf("%zu", ++count));
	}
}

static bool resolve(const char *base, const char *path, char real[static PATH_MAX])
{
	return *path && realpath(FORMAT("%s/%s", *path == '/' ? "" : base, path), real);
}

/* A job may have left a FIFO under any of these names. Empty unless it is a regular file. */
static char *read_line(const char *directory, const char *name, char line[static PATH_MAX])
{
	AUTO_FD int fd = open(FORMAT("%s/%s", directory, name),
			      O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct stat status;
	ssize_t size = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode)
			       ? read_full(fd, line, PATH_MAX - 1)
			       : 0;

	line[MAX(size, 0)] = '\0';
	line[strcspn(line, "\r\n")] = '\0';
	return line;
}

static bool has(const char *directory, const char *name)
{
	return access(FORMAT("%s/%s", directory, name), F_OK) == 0;
}

static bool leads_to(const char *base, const char *path, const char *wanted)
{
	char real[PATH_MAX];

	return resolve(base, path, real) && streq(real, wanted);
}

static enum claim find_claim(const struct repository *repository, const char *top)
{
	const char *own = repository->own, *dot_git = FORMAT("%s/.git", top);
	char line[PATH_MAX];

	if (streq(own, dot_git) && streq(own, repository->common))
		return CLAIMS_CHECKOUT;
	if (!streq(own, repository->common))
		return streq(own, FORMAT("%s/worktrees/%s", repository->common, basename(own))) &&
				       leads_to(own, read_line(own, "gitdir", line), dot_git)
			       ? CLAIMS_CHECKOUT
			       : CLAIMS_ANOTHER;

	AUTO_FREE char *shared = git_list_settings(FORMAT("%s/config", own));
	AUTO_FREE char *private = git_list_settings(FORMAT("%s/config.worktree", own));
	const char *worktree =
		find_setting(private, "core.worktree") ?: find_setting(shared, "core.worktree");

	if (worktree)
		return leads_to(own, worktree, top) ? CLAIMS_CHECKOUT : CLAIMS_ANOTHER;
	return streq(basename(own), ".git") ||
			       streq(find_setting(shared, "core.bare") ?: "", "true")
		       ? CLAIMS_ANOTHER
		       : CLAIMS_NONE;
}

bool git_locate(const char *top, struct repository *repository)
{
	char line[PATH_MAX];
	const char *pointer = after_prefix(read_line(top, ".git", line), "gitdir: ");

	repository->is_relative = pointer && *pointer != '/';
	if (!resolve(top, pointer ?: ".git", repository->own))
		return false;
	read_line(repository->own, "commondir", line);
	if (!resolve(repository->own, *line ? line : ".", repository->common) ||
	    !has(repository->own, "HEAD") || !has(repository->common, "HEAD") ||
	    !has(repository->common, "objects"))
		return false;
	repository->claim = find_claim(repository, top);
	return true;
}

bool git_find_top(const char *path, char top[static PATH_MAX])
{
	path_format(top, "%s", path);
	for (char *slash; !has(top, ".git"); *slash = '\0')
		if (!(slash = strrchr(top, '/')))
			return false;
	return *top;
}

bool git_find_lender(const struct repository *repository, char lender[static PATH_MAX])
{
	const char *objects = FORMAT("%s/objects", repository->common);
	char line[PATH_MAX];

	return resolve(objects, read_line(objects, "info/alternates", line), lender);
}

int git_gather_objects(const char *objects, const char *into, struct error *err)
{
	const char *alternates = FORMAT("%s/info/alternates", into);
	/* It may neither fetch what a partial clone lacks, nor start the index's monitor. */
	const char *argv[] = { "/usr/bin/env",
			       "GIT_ALLOW_PROTOCOL=",
			       FORMAT("GIT_DIR=%.*s", (int)(basename(objects) - objects), objects),
			       FORMAT("GIT_OBJECT_DIRECTORY=%s", into),
			       "git",
			       "-c",
			       "core.fsmonitor=",
			       "-c",
			       "core.hooksPath=/dev/null",
			       "pack-objects",
			       "--quiet",
			       "--all",
			       "--indexed-objects",
			       "--missing=allow-any",
			       "--delta-base-offset",
			       FORMAT("%s/pack/pack", into),
			       NULL };
	AUTO_FREE char *said = NULL;

	if (path_make_directories(FORMAT("%s/info", into), 0755) < 0 ||
	    mkdir(FORMAT("%s/pack", into), 0755) < 0 ||
	    file_create_text(AT_FDCWD, alternates, O_EXCL, 0600, FORMAT("%s\n", objects)) < 0)
		return error_sys(err, "write in %s", into);

	int status = program_output(argv, environ, STDOUT_FILENO, -1, &said, err);

	if (status > 0)
		error_set(err, ERR_UNAVAILABLE, "%.500s: git cannot gather what it borrows: %.*s",
			  objects, (int)strcspn(said, "\n"), said);
	unlink(alternates);
	return status ? -1 : 0;
}
