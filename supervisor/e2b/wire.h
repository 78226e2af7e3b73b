/* The encodings that are E2B's own. Each reads what anyone may send. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

#define FRAME_IS_LAST 2

/* Takes one of Connect's frames, of up to `most` bytes, off `bytes`. 0 if it is not all there. */
int wire_take_frame(struct slice *bytes, size_t most, struct slice *frame, struct error *err);

/* The object that a listing's `metadata` stands for. NULL if it is not pairs of UTF-8. */
json_t *wire_read_metadata(const char *query);

/* RFC 3339. */
int wire_read_time(const char *text, uint64_t *unix_ms);
json_t *wire_time_to_json(uint64_t unix_ms);
