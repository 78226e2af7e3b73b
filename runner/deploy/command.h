/* What the Docker tools share: running the VM's programs, never by a shell, and the answer. */
#pragma once

#include "runner/tools/call.h"

#define COMMAND_WORDS_MAX 600

/* Most containers that cannot work have ended by then. */
#define SETTLING_MS 1500

/* Its memory is never freed, since a tool's process ends with the call. */
struct command {
	const struct tool_call *call;
	const char *argv[COMMAND_WORDS_MAX + 1];
	size_t count;
	bool keeps_head; /* of a long output, and not its end */

	const char *output; /* both streams, with no final newline */
	int status;         /* -1 if it could not be started or ran out of time */
};

/* Leaves the process if there is no memory, as the others here do. */
char *text_make(const char *format, ...) PRINTF(1, 2);

/*
 * `words` are ours, with spaces between. One that ends in $NAME stands for a word for each value of
 * that parameter that is not empty, and @NAME for all of its values as they are. `last` is one more
 * word, taken whole; or NULL. A caller's text must be a flag's value or follow `--`.
 */
struct command *command_new(const struct tool_call *call, const char *words, const char *last);
struct command *command_extend(struct command *command, const char *words, const char *last);

/* One word, taken whole. */
void command_add(struct command *command, const char *word);

/* Both return the command, with its output and status. The second makes it too. */
struct command *command_run(struct command *command);
struct command *command_do(const struct tool_call *call, const char *words, const char *last);

/* Returns whether it succeeded, having said all that it has to. */
typedef bool deploy_function(const struct tool_call *call);

/* compose.c, scaffold.c, curl.c and verify.c */
deploy_function deploy_compose, deploy_init, deploy_curl, deploy_verify;

/* The answer's text, to which say() adds a line. */
extern FILE *deploy_answer;
void say(const char *format, ...) PRINTF(1, 2);

/* For a tool to return. */
#define say_failure(...) (say(__VA_ARGS__), false)

/* Says a command's output, and returns whether it had succeeded. */
bool say_output(const struct command *command);

/* A path that a model gave, made absolute, so that Docker cannot take it for a flag or a URL. */
const char *deploy_path(const struct tool_call *call, const char *given);
