/* audit.jsonl as a file: whole lines, appended, wherever rotation has put the name. */
#pragma once

#include "common/base/error.h"

#define AUDIT_FILE_NAME "audit.jsonl"

/* A server that never calls this keeps no log. */
int audit_file_keep(const char *state_dir, struct error *err);
bool audit_file_is_kept(void);

/* The line has no newline of its own. */
int audit_file_append(struct slice line, struct error *err);

/* The free bytes on its disk, at the last append. */
uint64_t audit_file_room(void);
