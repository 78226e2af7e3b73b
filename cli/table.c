#include "cli/table.h"

#include "cli/misc.h"
#include "common/base/text.h"

/* Enough for the longest that a server lists, with every byte escaped. */
#define CELL_MAX 2048
#define COLUMNS_MAX 8

/* Row 0 has the titles. Returns the cell's width. */
static int cell_of(const json_t *rows, size_t row, const struct column *column,
		   char cell[static CELL_MAX])
{
	text_escape(cell, CELL_MAX,
		    row ? json_text_or(json_array_get(rows, row - 1), column->field, "-")
			: column->title);
	return (int)strlen(cell);
}

void table_print(const json_t *rows, const struct column *columns, size_t count)
{
	int widths[COLUMNS_MAX] = { 0 };
	char cell[CELL_MAX];

	for (size_t row = 0; row <= json_array_size(rows); row++)
		for (size_t i = 0; i + 1 < count; i++) {
			int width = cell_of(rows, row, &columns[i], cell) + 2;

			widths[i] = MAX(widths[i], width);
		}
	for (size_t row = 0; row <= json_array_size(rows); row++) {
		for (size_t i = 0; i < count; i++) {
			cell_of(rows, row, &columns[i], cell);
			printf("%-*s", widths[i], cell);
		}
		printf("\n");
	}
}

const char *size_of(json_int_t bytes)
{
	if (bytes < (json_int_t)MIB)
		return xasprintf("%.1f KiB", (double)bytes / KIB);
	return xasprintf("%.1f MiB", (double)bytes / MIB);
}

void print_line(const char *prefix, const char *text)
{
	char escaped[CELL_MAX];

	text_escape(escaped, sizeof(escaped), text);
	printf("%s%s\n", prefix, escaped);
}

int print_answer(const json_t *answer, const char *field, bool as_json)
{
	if (!answer)
		return -1;
	if (as_json)
		return json_print(answer);
	print_line("", json_text_or(answer, field, "-"));
	return 0;
}
