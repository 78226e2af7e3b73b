#include "cli/git.h"

#include <sys/wait.h>

#include "common/base/io.h"
#include "common/base/process.h"

#define OUTPUT_MAX MIB

int git_output(struct strings arguments, struct buffer *output)
{
	const char *argv[16] = { "env", "git" };
	struct error ignored;
	int ends[2], status = -1;

	memcpy(argv + 2, arguments.items, MIN(arguments.count, COUNT(argv) - 3) * sizeof(*argv));
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;

	pid_t pid = process_spawn("/usr/bin/env", argv, (const char *const *)environ,
				  (const int[]){ -1, ends[1], -1 }, 3, &ignored);

	close(ends[1]);

	int result = read_all(ends[0], output, OUTPUT_MAX);

	close(ends[0]);
	if (pid > 0)
		waitpid(pid, &status, 0);
	return result < 0 || status != 0 ? -1 : buffer_append(output, "", 1);
}

/* NULL if git is missing or has no answer. Our questions run nothing of the repository's. */
static json_t *ask_git(const char *directory, const char *command, const char *option,
		       const char *about)
{
	const char *words[] = { "-C", directory, command, option, about };
	AUTO_BUFFER struct buffer output = { 0 };

	if (git_output((struct strings){ words, COUNT(words) }, &output) < 0)
		return NULL;

	const char *value = (const char *)buffer_bytes(&output);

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
	/* A mount may be another user's, which git refuses as unsafe. In a sandbox it is safe. */
	add_setting(env, &count, "safe.directory", json_string("*"));
}

json_t *git_find_repository(const char *directory)
{
	return ask_git(directory, "rev-parse", "--path-format=absolute", "--git-common-dir");
}
