/* The processes that the runner can see, by way of /proc. Any of them may be hostile, or ending. */
#pragma once

#include "common/base/util.h"

/* Borrows an open /proc. */
void processes_init(int proc);

/* Fails if some may have been missed. Not to be nested. */
int processes_visit(void (*visit)(pid_t pid, void *context), void *context);

/* One of a process's files, such as "status". The text is empty if it cannot be read. */
struct process_file {
	char text[4 * KIB];
};

void process_read(pid_t pid, const char *name, struct process_file *file);

/* Whether its standard input is a pipe that has more in it, and no writer. */
bool process_has_input_left(pid_t pid);

/* What follows "LABEL:" and its blanks on any line but the first; or "". */
const char *process_field(const struct process_file *file, const char *label);
