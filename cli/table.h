/* Listings for people. Every cell is escaped, since it may hold someone else's words. */
#pragma once

#include "cli/json.h"

struct column {
	const char *field, *title;
};

/* `rows` is a list of objects. A field that is not text shows as "-". */
void table_print(const json_t *rows, const struct column *columns, size_t count);

const char *size_of(json_int_t bytes);

/* One line, whose `text` is escaped. */
void print_line(const char *prefix, const char *text);

/* All of a server's answer as JSON, or else one field of it. Returns -1 for a NULL answer. */
int print_answer(const json_t *answer, const char *field, bool as_json);
