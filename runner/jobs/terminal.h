/* A job's pseudo-terminal, in place of its three pipes. */
#pragma once

#include "common/wire/message.h"

/* Fills in our input and output, and all three of the job's. Sets errno. */
int terminal_open(struct terminal_size size, int *ours, int *theirs);

/* These take our side. */
void terminal_resize(int fd, struct terminal_size size);
int terminal_open_peer(int fd); /* the job's side */

/* Types Ctrl-D, unless the job has input left to read. It never waits. */
void terminal_type_end(int fd, int peer);
