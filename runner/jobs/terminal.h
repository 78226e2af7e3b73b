/* A job's pseudo-terminal, in place of its three pipes. */
#pragma once

#include "common/wire/message.h"

/* Fills in our input and output, and returns the job's side. Sets errno. */
int terminal_open(struct terminal_size size, int *ours);

/* In the job: unless the sandbox knows its TERM, sets one that it does know. Sets errno. */
int terminal_choose_name(void);

/* This and the next take our side. */
void terminal_resize(int fd, struct terminal_size size);

/* Types Ctrl-D, unless the job has input left to read. It never waits. */
void terminal_type_end(int fd, int peer);
