/* The destinations that policy has lately refused this sandbox, for its jobs' results to name. */
#pragma once

#include "common/base/error.h"

/* A name, with a port if one was asked for. The text is a job's, and is escaped here. */
void refusals_note(const char *destination);

/* Why a destination that is allowed could not be reached. */
void refusals_note_failure(const char *why);

/* How many there have been, of both. */
uint64_t refusals_count(void);

/* Adds to the message those that came after the first `since`; and for a job that failed, the last
 * failure. */
void refusals_name(uint64_t since, bool has_failed, struct error *note);
