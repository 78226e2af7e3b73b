/* METADATA|TIME|FRAMES: what E2B's clients send. */
#include "supervisor/e2b/wire.h"
#include "tests/fuzz/fuzz.h"

#define FRAME_LIMIT 1000

void fuzz(struct slice input, struct arena *arena)
{
	uint64_t unix_ms, again;
	struct slice frame;
	struct error err;

	json_decref(wire_read_metadata(take_text(&input, arena)));
	if (wire_read_time(take_text(&input, arena), &unix_ms) == 0 && unix_ms < UINT64_C(1)
											 << 47) {
		AUTO_JSON json_t *text = wire_time_to_json(unix_ms);

		must(wire_read_time(json_string_value(text), &again) == 0 && again == unix_ms);
	}
	while (wire_take_frame(&input, FRAME_LIMIT, &frame, &err) > 0)
		must(frame.size <= FRAME_LIMIT && frame.bytes + frame.size == input.bytes);
}
