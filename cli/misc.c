#include "cli/misc.h"

#include <netinet/in.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"

#define OUTPUT_MAX (4 * MIB)

int failure_status = EXIT_REFUSED;

void fatal(const char *format, ...)
{
	char text[ERROR_MESSAGE_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fflush(stdout);
	log_line("%s", text);
	_exit(failure_status);
}

void *allocated(void *memory)
{
	/* Masking a message would need memory too. */
	if (!memory) {
		log_line_to(STDERR_FILENO, "out of memory");
		_exit(failure_status);
	}
	return memory;
}

char *xasprintf(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	return allocated(text);
}

void xappend(struct buffer *buffer, const void *bytes, size_t size)
{
	memcpy(allocated(buffer_reserve(buffer, size)), bytes, size);
	buffer_commit(buffer, size);
}

void strings_add(struct strings *list, const char *item)
{
	list->items = allocated(reallocarray(list->items, list->count + 1, sizeof(*list->items)));
	list->items[list->count++] = item;
}

void strings_add_list(struct strings *list, const char *text)
{
	for (char *rest = xasprintf("%s", text), *item; (item = strsep(&rest, ", "));)
		if (*item)
			strings_add(list, item);
}

const char *env_text(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

const char *working_directory(void)
{
	static char here[PATH_MAX];

	if (!*here && !getcwd(here, sizeof(here)))
		fatal("find the current folder: %m");
	return here;
}

bool contains_home(const char *directory)
{
	char home[PATH_MAX];

	return realpath(getenv("HOME") ?: "", home) && path_is_within(home, directory);
}

int check_name(const char *source, const char *name, struct error *err)
{
	if (name && !text_is_name(name))
		return error_set(err, ERR_INVALID, "%s: \"%.100s\" is not " NAME_RULE, source,
				 name);
	return 0;
}

int program_output(const char *const *argv, char *const *envp, int log, int input, char **text,
		   struct error *err)
{
	struct buffer output = { 0 };
	int ends[2], status;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "run %s", argv[0]);

	const int fds[] = { -1, ends[1], log == STDOUT_FILENO ? ends[1] : log, input };
	pid_t child =
		process_spawn(argv[0], argv, unconst(envp), fds, COUNT(fds) - (input < 0), err);

	close(ends[1]);

	bool is_whole =
		read_all(ends[0], &output, OUTPUT_MAX) == 0 && buffer_append(&output, "", 1) == 0;

	close(ends[0]);
	*text = (char *)output.memory;
	if (child < 0)
		return -1;
	if (waitpid(child, &status, 0) < 0 || !is_whole)
		return error_sys(err, "read the output of %s", argv[0]);
	return status;
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *context, struct error *err)
{
	pthread_t detached;

	if ((errno = pthread_create(thread ?: &detached, NULL, run, context)))
		return error_sys(err, "start a thread");
	return thread ? 0 : pthread_detach(detached);
}

int listen_on_loopback(uint16_t *port)
{
	struct sockaddr_in address = { AF_INET, htons(*port), { htonl(INADDR_LOOPBACK) } };
	AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	socklen_t size = sizeof(address);

	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 ||
	    listen(fd, SOMAXCONN) < 0 || getsockname(fd, (struct sockaddr *)&address, &size) < 0)
		return -1;
	*port = ntohs(address.sin_port);
	return fd_take(&fd);
}
