/* audit.jsonl as a file: whole lines, appended, wherever rotation has put the name. */
#pragma once

#include "common/base/error.h"

#define AUDIT_FILE_NAME "audit.jsonl"

/* Returns a descriptor that always stands for the present file. Without this, no log is kept. */
int audit_file_keep(const char *state_dir, struct error *err);
bool audit_file_is_kept(void);

int audit_file_append(struct slice lines, struct error *err);

/* The free bytes on its disk, at the last append. */
uint64_t audit_file_room(void);
