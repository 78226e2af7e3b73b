#include "cli/capture.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common/base/log.h"
#include "common/base/process.h"

#define CAPTURE_MAX (4 * MIB)

static char *read_back(int file, struct arena *arena, struct error *err)
{
	AUTO_BUFFER struct buffer bytes = { 0 };
	char *text = NULL;

	if (lseek(file, 0, SEEK_SET) < 0 || read_all(file, &bytes, CAPTURE_MAX) < 0 ||
	    !(text = arena_text(arena, (const char *)buffer_bytes(&bytes), buffer_size(&bytes))))
		error_sys(err, "read a program's output");
	return text;
}

int capture_program(const char *const *argv, struct arena *arena, const char **text,
		    struct error *err)
{
	AUTO_FD int output = memfd_create("output", MFD_CLOEXEC);
	const int fds[] = { -1, output, output };
	int status;

	if (output < 0)
		return error_sys(err, "run %s", argv[0]);

	pid_t child = process_spawn(argv[0], argv, (const char *[]){ NULL }, fds, COUNT(fds), err);

	if (child < 0)
		return -1;
	if (waitpid(child, &status, 0) < 0)
		return error_sys(err, "wait for %s", argv[0]);
	return (*text = read_back(output, arena, err)) ? status : -1;
}

int capture_last_error(int log, struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	char *rest = read_back(log, &arena, err);
	const char *last = "it failed, and did not say why";

	for (const char *line; (line = strsep(&rest, "\n"));)
		if (*line)
			last = after_prefix(line, "cordon: ") ?: line;
	return error_set(err, ERR_UNAVAILABLE, "%s", last);
}

char *capture_command(command_function *command, struct options *options, struct error *err)
{
	static struct arena outputs;
	AUTO_FD int output = memfd_create("output", MFD_CLOEXEC);
	AUTO_FD int log = memfd_create("log", MFD_CLOEXEC);
	pid_t child = output < 0 || log < 0 || fflush(stdout) != 0 ? -1 : fork();
	int status;

	if (child == 0) {
		dup2(output, STDOUT_FILENO);
		dup2(log, STDERR_FILENO);
		if ((status = command(options, err)) < 0)
			log_line("%s", err->message);
		_exit(status != 0 || fflush(stdout) != 0);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		error_sys(err, "start a process");
	else if (status != 0)
		capture_last_error(log, err);
	else
		return read_back(output, &outputs, err);
	return NULL;
}

json_t *capture_settings(struct options *options, struct error *err)
{
	options->dry_run = true;

	const char *text = capture_command(command_run, options, err);
	json_t *settings = text ? json_loads(text, 0, NULL) : NULL;

	options->dry_run = false;
	if (text && !settings)
		error_set(err, ERR_UNAVAILABLE, "the broker's dry run is not JSON");
	return settings;
}
