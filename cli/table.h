/* Listings for people. Every cell is escaped, since it may hold someone else's words. */
#pragma once

#include "common/base/json.h"

/* Enough for the longest that a server lists, with every byte escaped. */
#define CELL_MAX 2048
#define COLUMNS_MAX 8

struct column {
	const char *field, *title;
};

/* `rows` is a list of objects. A field that is not text shows as "-". */
void table_print(const json_t *rows, const struct column *columns, size_t count);
