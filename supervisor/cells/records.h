/* Reads what a cell's job writes, which is untrusted. */
#pragma once

#include "common/wire/cells.h"

struct cell_record {
	uint8_t kind; /* perhaps none that is known */
	struct slice fields;
};

/* Takes the first record off `bytes`. Returns 0 if it is not all there, and -1 if it is too large.
 */
int cell_take_record(struct slice *bytes, struct cell_record *record);

/* Empty once there are no more, or if it is not whole. */
struct slice cell_take_field(struct cell_record *record);

bool cell_field_is(struct slice field, const char *text);

/* 0 unless it is a number. */
uint64_t cell_take_number(struct cell_record *record);
