/*
 * Names the restriction that a failed job has run into. The kernel refuses a call without telling
 * the runner, so this goes by what programs say of it. A job can mislead only its own caller.
 */
#pragma once

#include "common/base/error.h"

/* The end of what a job wrote, to either output. */
struct last_output {
	uint8_t bytes[2 * KIB];
	size_t size;
};

void last_output_add(struct last_output *last, struct slice bytes);

/* Adds to the message, if there is something to say. */
void hints_add(const struct last_output *last, bool has_refusal, struct error *note);
