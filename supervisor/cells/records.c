#include "supervisor/cells/records.h"

#include <endian.h>

#define SIZE_SIZE sizeof(uint32_t)
#define DIGITS_MAX 15

static size_t size_at(struct slice bytes)
{
	uint32_t size = 0;

	if (bytes.size >= SIZE_SIZE)
		memcpy(&size, bytes.bytes, SIZE_SIZE);
	return be32toh(size);
}

static bool take_counted(struct slice *bytes, struct slice *taken)
{
	if (bytes->size < SIZE_SIZE || bytes->size - SIZE_SIZE < size_at(*bytes))
		return false;
	*taken = (struct slice){ bytes->bytes + SIZE_SIZE, size_at(*bytes) };
	*bytes = slice_after(*bytes, SIZE_SIZE + taken->size);
	return true;
}

int cell_take_record(struct slice *bytes, struct cell_record *record)
{
	struct slice body;

	if (size_at(*bytes) > CELL_RECORD_MAX)
		return -1;
	if (!take_counted(bytes, &body))
		return 0;
	*record = (struct cell_record){ body.size ? *body.bytes : 0,
					slice_after(body, MIN(body.size, 1)) };
	return 1;
}

struct slice cell_take_field(struct cell_record *record)
{
	struct slice field = slice_of_text("");

	if (!take_counted(&record->fields, &field))
		record->fields.size = 0;
	return field;
}

bool cell_field_is(struct slice field, const char *text)
{
	return field.size == strlen(text) && memcmp(field.bytes, text, field.size) == 0;
}

uint64_t cell_take_number(struct cell_record *record)
{
	struct slice field = cell_take_field(record);
	uint64_t number = 0;

	for (size_t i = 0; i < field.size; i++) {
		if (i == DIGITS_MAX || field.bytes[i] < '0' || field.bytes[i] > '9')
			return 0;
		number = 10 * number + (uint64_t)(field.bytes[i] - '0');
	}
	return number;
}
