#include "supervisor/cli/git.h"

#include <sys/wait.h>

#include "common/base/io.h"
#include "common/base/process.h"

/* NULL if git is missing or has no answer. Our questions run nothing of the repository's. */
static json_t *ask_git(const char *directory, const char *command, const char *option,
		       const char *about)
{
	const char *argv[] = { "env", "git", "-C", directory, command, option, about, NULL };
	char value[PATH_MAX] = "";
	struct error ignored;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return NULL;

	pid_t pid = process_spawn("/usr/bin/env", argv, (const char *const *)environ,
				  (const int[]){ -1, ends[1], -1 }, 3, &ignored);

	close(ends[1]);
	read_full(ends[0], value, sizeof(value) - 1);
	close(ends[0]);
	if (pid > 0)
		waitpid(pid, NULL, 0);
	return *value ? json_stringn(value, strcspn(value, "\n")) : NULL;
}

static void add_setting(json_t *env, size_t *count, const char *key, json_t *value)
{
	char name[32];

	if (!value)
		return;
	snprintf(name, sizeof(name), "GIT_CONFIG_KEY_%zu", *count);
	json_object_set_new(env, name, json_string(key));
	snprintf(name, sizeof(name), "GIT_CONFIG_VALUE_%zu", *count);
	json_object_set_new(env, name, value);
	json_object_set_new(env, "GIT_CONFIG_COUNT", json_sprintf("%zu", ++*count));
}

void git_add_settings(json_t *env, const char *directory)
{
	size_t count = 0;

	add_setting(env, &count, "user.name", ask_git(directory, "config", "--get", "user.name"));
	add_setting(env, &count, "user.email", ask_git(directory, "config", "--get", "user.email"));
	/* A mount may be another user's, and git's fear of that is what the sandbox is for. */
	add_setting(env, &count, "safe.directory", json_string("*"));
}

json_t *git_find_repository(const char *directory)
{
	return ask_git(directory, "rev-parse", "--path-format=absolute", "--git-common-dir");
}
