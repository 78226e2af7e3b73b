#include "common/base/log.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"

#define PREFIX "cordon: "

void (*log_censor)(char *text, size_t capacity);
bool log_never_waits, log_is_servers;

/* One write, so that lines from several processes do not mix. */
static void write_line(int fd, const char *text, bool may_wait, bool is_servers)
{
	char line[PIPE_BUF] = PREFIX;

	if (is_servers && getenv(LOG_TIMES_VARIABLE))
		snprintf(line, sizeof(line), "%s " PREFIX, time_format_now().text);
	text_escape(line + strlen(line), sizeof(line) - strlen(line), text);

	size_t size = strlen(line) + 1;

	line[size - 1] = '\n';
	if (write(fd, line, size) < 0 && may_wait)
		write_all(fd, line, size);
}

void log_line(const char *format, ...)
{
	char text[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (log_censor)
		log_censor(text, sizeof(text));
	write_line(STDERR_FILENO, text, !log_never_waits, log_is_servers);
}

void log_line_to(int fd, const char *text)
{
	write_line(fd, after_prefix(text, PREFIX) ?: text, true, true);
}
