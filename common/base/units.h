/* Quantities as people write them: the same in policies, flags, requests and messages. */
#pragma once

#include "common/base/error.h"

enum unit {
	UNIT_COUNT,     /* 128 */
	UNIT_BYTES,     /* 512m, 512M, 512MB, 512Mi, 1.5g; all binary */
	UNIT_MS,        /* 500ms, 10s, 5m, 1h30m, 7d, or none */
	UNIT_MILLICPUS, /* 1, 0.5 */
};

struct quantity_text {
	char text[32];
};

int quantity_parse(enum unit unit, const char *text, uint64_t *value, struct error *err);

/* Such as 80-89 or 5:6. One number alone stands for both. */
bool count_pair_parse(const char *text, const char *separator, uint64_t *first, uint64_t *second);

/* Exact, and quantity_parse() reads it back. */
struct quantity_text quantity_format(enum unit unit, uint64_t value);

/* For use as an argument: the text lives to the end of the full expression. */
#define QUANTITY(unit, value) (quantity_format((unit), (value)).text)

/* The present, in UTC to the millisecond, as the audit log has it. */
struct quantity_text time_format_now(void);
