/* The processes that the runner can see, by way of /proc. Any of them may be hostile, or ending. */
#pragma once

#include "common/base/util.h"

/* Opens /proc, and lends its descriptor. Sets errno. */
int processes_init(void);

/* One scan at a time. These give 0 at its end, and -1 if some processes may have been missed. */
pid_t processes_first(void);
pid_t processes_next(void);

/* One of a process's files, such as "status". The text is empty if it cannot be read. */
struct process_file {
	char text[4 * KIB];
};

void process_read(pid_t pid, const char *name, struct process_file *file);

/* Whether its standard input is a pipe that has more in it, and no writer. */
bool process_has_input_left(pid_t pid);

/* What follows "LABEL:" and its blanks on any line but the first; or "". */
const char *process_field(const struct process_file *file, const char *label);
