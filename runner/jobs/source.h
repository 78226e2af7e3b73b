/*
 * Gives run_code's program a file. Read from standard input, it could not show its own lines, start
 * itself again or tell that it is the main one.
 */
#pragma once

#include "common/wire/message.h"

/*
 * In the job's process and directory. If an argument is {source:NAME}, this moves standard input to
 * a file of that name, and replaces the argument with the file's path.
 */
int source_place(struct strings argv, struct error *err);
