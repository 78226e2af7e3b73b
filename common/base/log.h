/* Lines on standard error. Whatever the arguments hold, a message stays one line of plain text. */
#pragma once

#include "common/base/util.h"

/* Cordon itself failed or refused, as opposed to a job. */
#define EXIT_REFUSED 125

void log_line(const char *format, ...) PRINTF(1, 2);

/* If it is set, it may rewrite each message first. */
extern void (*log_censor)(char *text, size_t capacity);

/* If it is set, a line that a non-blocking standard error has no room for is dropped. */
extern bool log_never_waits;

/* Where this variable is set, each line of a server's log starts with the time. */
#define LOG_TIMES_VARIABLE "CORDON_LOG_TIMES"

/* Whether log_line() writes straight to a server's log, and not by way of the monitor. */
extern bool log_is_servers;

/* Writes to a server's log. The text may be from another process's log_line(). */
void log_line_to(int fd, const char *text);
