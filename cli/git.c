#include "cli/git.h"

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

	return run_git(argv);
}

/* The first line of the answer; or NULL. */
static json_t *ask_git(const char *directory, const char *command, const char *option,
		       const char *about)
{
	const char *argv[] = { GIT, "-C", directory, command, option, about, NULL };
	AUTO_FREE char *value = run_git(argv);

	return value && *value ? json_stringn(value, strcspn(value, "\n")) : NULL;
}

static void add_setting(json_t *env, size_t *count, const char *key, json_t *value)
{
	if (!value)
		return;
	json_object_set_new(env, FORMAT("GIT_CONFIG_KEY_%zu", *count), json_string(key));
	json_object_set_new(env, FORMAT("GIT_CONFIG_VALUE_%zu", *count), value);
	json_object_set_new(env, "GIT_CONFIG_COUNT", json_sprintf("%zu", ++*count));
}

void git_add_settings(json_t *env, const char *directory)
{
	size_t count = 0;

	add_setting(env, &count, "user.name", ask_git(directory, "config", "--get", "user.name"));
	add_setting(env, &count, "user.email", ask_git(directory, "config", "--get", "user.email"));
	/* A mount may be another user's, which git refuses as unsafe. In a sandbox it is safe. */
	add_setting(env, &count, "safe.directory", json_string("*"));
}

json_t *git_find_repository(const char *directory)
{
	return ask_git(directory, "rev-parse", "--path-format=absolute", "--git-common-dir");
}
