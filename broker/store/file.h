/* audit.jsonl as a file: whole lines, appended, wherever rotation has put the name. */
#pragma once

#include "common/base/error.h"

/* Returns a descriptor that always stands for the present file.  */
int audit_file_keep(const char *directory, struct error *err);

int audit_file_append(struct slice lines, struct error *err);

/* The free bytes on its disk, at the last append. */
uint64_t audit_file_room(void);
