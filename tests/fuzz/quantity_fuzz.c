/* A quantity, read in each unit. What is printed for it must read back as the same. */
#include "common/base/units.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct slice input, struct arena *arena)
{
	static const enum unit units[] = { UNIT_COUNT, UNIT_BYTES, UNIT_MS, UNIT_MILLICPUS };
	const char *text = take_text(&input, arena);
	uint64_t value, again;
	struct error err;

	for (size_t i = 0; i < COUNT(units); i++) {
		if (quantity_parse(units[i], text, &value, &err) < 0)
			continue;
		must(value < UNLIMITED || streq(text, "none"));
		must(quantity_parse(units[i], QUANTITY(units[i], value), &again, &err) == 0);
		must(again == value);
	}
}
