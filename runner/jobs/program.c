#include "runner/jobs/program.h"

#include "common/base/arena.h"
#include "common/base/text.h"
#include "runner/jobs/source.h"

#define SHELL "/bin/sh"
/* What Linux allows one argument, less its NUL. */
#define ARGUMENT_MAX (128 * KIB - 1)
#define PIECES_MAX (FRAME_MAX / (ARGUMENT_MAX - UTF8_CHAR_MAX) + 1)
#define SHELL_WORDS_MAX 6

/* The exec frees it. */
static struct arena arena;

/* Of `sh -c SCRIPT` or `sh -c -- SCRIPT`; otherwise NULL. */
static const char *script_of(struct strings argv)
{
	bool has_shape = argv.count == 3 || (argv.count == 4 && streq(argv.items[2], "--"));

	return has_shape && streq(argv.items[0], SHELL) && streq(argv.items[1], "-c")
		       ? argv.items[argv.count - 1]
		       : NULL;
}

/* Not by PATH, where one bad file in HOME would leave an agent with no shell to remove it. */
static const char *find_bash(void)
{
	static const char *const places[] = { "/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash" };

	for (size_t i = 0; i < COUNT(places); i++)
		if (access(places[i], X_OK) == 0)
			return places[i];
	return NULL;
}

/*
 * A script that is too long for one argument goes in several, which the shell joins. Unlike a file
 * or a pipe, that leaves the script its input, its descriptors and its $0.
 */
static void add_in_pieces(const char **words, const char *shell, struct slice script)
{
	const char *joiner = "eval \"set --;";

	words[1] = shell;
	for (size_t number = 1; joiner && script.size; number++) {
		size_t size = utf8_fitting(script, ARGUMENT_MAX);

		words[1 + number] = arena_text(&arena, (const char *)script.bytes, size);
		script = slice_after(script, size);
		joiner =
			arena_printf(&arena, "%s${%zu}%s", joiner, number, script.size ? "" : "\"");
	}
	words[0] = joiner;
}

/* Models write for bash. /v1 promises sh. */
static const char **shell_arguments(const struct job_request *job, const char *script,
				    struct error *err)
{
	static const char *words[SHELL_WORDS_MAX + PIECES_MAX + 1];
	const char *bash = job->tool == TOOL_NONE ? NULL : find_bash();
	size_t count = 0;

	words[count++] = bash ?: SHELL;
	/* Below sshd, it would otherwise read ~/.bashrc. */
	if (bash)
		words[count++] = "--norc";
	for (size_t i = 1; i < job->argv.count - 1; i++)
		words[count++] = job->argv.items[i];
	if (strlen(script) <= ARGUMENT_MAX)
		words[count] = script;
	else
		add_in_pieces(words + count, words[0], slice_of_text(script));
	if (!arena.has_failed)
		return words;
	error_no_memory(err);
	return NULL;
}

const char **program_arguments(const struct job_request *job, struct error *err)
{
	const char *script = script_of(job->argv);

	if (job->tool == TOOL_RUN_CODE)
		return source_place(job->argv, err) < 0 ? NULL : job->argv.items;
	return script ? shell_arguments(job, script, err) : job->argv.items;
}
