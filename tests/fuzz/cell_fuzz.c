/* What a sandbox says that a cell wrote. */
#include "supervisor/cells/result.h"
#include "supervisor/http/reply.h"
#include "supervisor/tools/cell.h"
#include "tests/fuzz/fuzz.h"

/* Takes it. The client gets an object that it can read back. */
static void check(json_t *value)
{
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);
	AUTO_JSON json_t *again = text ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;

	must(json_is_object(value) && json_equal(value, again));
	json_decref(value);
}

void fuzz(struct slice input, struct arena *arena UNUSED)
{
	struct cell_record record;

	check(cell_answer(&(struct tool_spec){ .takes_images = true },
			  &(struct job_result){ .message = "" }, input));
	while (cell_take_record(&input, &record) > 0) {
		json_t *result = cell_result_to_json(record);

		must(json_weigh(result) <= cell_result_weight(record));
		check(result);
		check(cell_error_to_json(record));
		must(cell_take_number(&record) <= JSON_INTEGER_MAX);
	}
}
