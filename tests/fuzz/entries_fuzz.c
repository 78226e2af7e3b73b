/* What a runner says of files. */
#include "supervisor/api/entries.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct slice input, struct arena *arena UNUSED)
{
	for (json_t *entry; (entry = entry_take(&input)); json_decref(entry)) {
		AUTO_FREE char *text = json_dumps(entry, 0);

		must(text && json_is_string(json_object_get(entry, "owner")));
	}
}
