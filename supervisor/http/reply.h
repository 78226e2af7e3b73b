/* Replies as JSON, whole or as server-sent events. Each function takes the value it is given. */
#pragma once

#include "common/base/json.h"
#include "supervisor/http/exchange.h"

extern const char *const stream_names[2];

/* A large one is written later, on another thread, and so can be given no more headers. */
void reply_json(struct exchange *exchange, unsigned status, json_t *value);
void reply_json_as(struct exchange *exchange, unsigned status, const char *type, json_t *value);
void reply_empty(struct exchange *exchange);

/* A 200, with the exchange's outputs in its encoding added as "stdout" and "stderr". */
void reply_with_outputs(struct exchange *exchange, json_t *value);

/*
 * The first event opens the stream, so that a refusal before it still gets its own status. `name`
 * may be NULL.
 */
void reply_event(struct exchange *exchange, const char *name, json_t *value);
void reply_last_event(struct exchange *exchange, const char *name, json_t *value);

/* Opens it sooner. */
void reply_open_events(struct exchange *exchange);

/* An event of {FIELD: BYTES} in the exchange's encoding, with `next_offset` unless that is 0. */
void reply_bytes_event(struct exchange *exchange, const char *name, const char *field,
		       struct slice bytes, uint64_t next_offset);

/* Ends the exchange and abandons its call. In a stream of events, it is the last event. */
void reply_error(struct exchange *exchange, const struct error *err);
void reply_failure(struct exchange *exchange, enum error_code code, const char *format, ...)
	PRINTF(3, 4);

/* The HTTP status that goes with it. */
unsigned error_status(const struct error *err);

/* A JSON string of any bytes: what is not UTF-8 becomes U+FFFD. */
json_t *json_lossy(struct slice bytes);
json_t *json_lossy_text(const char *text);
json_t *json_base64(struct slice bytes);

/* About how many bytes it holds. */
uint64_t json_weigh(const json_t *value);

/* Empty unless it is a string. */
struct slice json_bytes(const json_t *string);
/* A string with no NUL in it. */
bool json_is_plain_text(const json_t *value);
