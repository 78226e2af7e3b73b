#include "runner/deploy/command.h"

#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/wait.h>

#include "common/base/process.h"

#define OUTPUT_MAX TOOL_TEXT_MAX

FILE *deploy_answer;

char *text_make(const char *format, ...)
{
	char *text;
	va_list args;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		_exit(EXIT_FAILURE);
	va_end(args);
	return text;
}

void command_add(struct command *command, const char *word)
{
	if (command->count < COMMAND_WORDS_MAX)
		command->argv[command->count] = word;
	command->count++;
}

struct command *command_extend(struct command *command, const char *words, const char *last)
{
	for (char *rest = text_make("%s", words), *word; (word = strsep(&rest, " "));) {
		const char *mark = strpbrk(word, "$@"), *value;

		if (!mark)
			command_add(command, word);
		for (size_t at = 0; mark && (value = call_next(command->call, mark + 1, &at));)
			if (*value || *mark == '@')
				command_add(command,
					    text_make("%.*s%s", (int)(mark - word), word, value));
	}
	if (last)
		command_add(command, last);
	return command;
}

struct command *command_new(const struct tool_call *call, const char *words, const char *last)
{
	struct command *command = calloc(1, sizeof(*command));

	if (!command)
		_exit(EXIT_FAILURE);
	command->call = call;
	return command_extend(command, text_make("/usr/bin/%s", words), last);
}

/* False if the time ran out first. */
static bool collect(struct command *command, int pipe, uint64_t deadline_ms)
{
	AUTO_BUFFER struct buffer kept = { 0 };
	bool is_cut = false, has_ended = false;
	uint8_t bytes[4 * KIB];

	for (uint64_t now; !has_ended && (now = now_ms()) < deadline_ms;) {
		if (poll(&(struct pollfd){ .fd = pipe, .events = POLLIN }, 1,
			 (int)(deadline_ms - now)) <= 0)
			continue;

		ssize_t got = read(pipe, bytes, sizeof(bytes));

		has_ended = got <= 0;
		for (ssize_t i = 0; i < got; i++)
			bytes[i] = bytes[i] ?: ' ';
		is_cut |= buffer_append(&kept, bytes, (size_t)MAX(got, 0)) < 0 ||
			  buffer_size(&kept) > OUTPUT_MAX;
		if (command->keeps_head)
			buffer_truncate(&kept, OUTPUT_MAX);
		else
			buffer_consume(&kept,
				       buffer_size(&kept) - MIN(buffer_size(&kept), OUTPUT_MAX));
	}

	struct slice text = buffer_slice(&kept);

	text.size -= text.size && text.bytes[text.size - 1] == '\n';
	command->output = text_make(
		"%s%.*s%s", is_cut && !command->keeps_head ? "[earlier output is left out]\n" : "",
		(int)text.size, (const char *)text.bytes,
		has_ended ? "" : "\n[the call ran out of time; what Docker had begun may go on]");
	return has_ended;
}

struct command *command_run(struct command *command)
{
	struct error err = { .message = "there are too many arguments" };
	int ends[2] = { -1, -1 }, status = 0;
	pid_t pid =
		command->count > COMMAND_WORDS_MAX ? -1
		: pipe2(ends, O_CLOEXEC) < 0
			? error_sys(&err, "make a pipe")
			: process_spawn(*command->argv, command->argv, (const char *const *)environ,
					(const int[]){ -1, ends[1], ends[1] }, 3, &err);
	AUTO_FD int output = ends[0];

	fd_close(&ends[1]);
	command->status = -1;
	if (pid < 0) {
		command->output = text_make("%s", err.message);
		return command;
	}

	bool has_ended = collect(command, output, command->call->give_up_ms);

	if (!has_ended)
		kill(-pid, SIGKILL);
	if (waitpid(pid, &status, 0) == pid && has_ended)
		command->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	return command;
}

struct command *command_do(const struct tool_call *call, const char *words, const char *last)
{
	return command_run(command_new(call, words, last));
}

void say(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vfprintf(deploy_answer, format, args);
	va_end(args);
	fputc('\n', deploy_answer);
}

bool say_output(const struct command *command)
{
	if (*command->output)
		say("%s", command->output);
	return command->status == 0;
}

const char *deploy_path(const struct tool_call *call, const char *given)
{
	char path[PATH_MAX];

	return text_make("%s", path_resolve(given, call->cwd, path) < 0 ? "/too/long" : path);
}
