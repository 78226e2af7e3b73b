/* The destinations that policy has lately refused this sandbox, for its jobs' results to name. */
#pragma once

#include "common/base/error.h"

/* A name, with a port if one was asked for. The text is a job's, and is escaped here. */
void refusals_note(const char *destination);

/* How many there have been. */
uint64_t refusals_count(void);

/* Adds a clause to the message about those that came after the first `count`, if any did. */
void refusals_name(uint64_t count, struct error *note);
