/* Reads a request's body as a JSON object, within limits that are checked before parsing. */
#pragma once

#include "common/base/json.h"
#include "supervisor/http/exchange.h"

#define JSON_BYTES_MAX (48 * MIB)
#define SMALL_JSON_MAX (4 * KIB)
#define JSON_VALUES_MAX 50000

/* jansson spends about 80 times a small value's size on it, so the shape is checked first. */
int json_check_shape(struct slice text, struct error *err);

/* Refuses a coding that cannot be undone, or sets up its decoder. If false, it has answered. */
bool body_check_headers(struct exchange *exchange);

/* Accepts a JSON body, unless it declares more than `body_max`, which is one of the two above. */
void body_expect(struct exchange *exchange, uint64_t body_max, exchange_action *on_body_end);

/* Sets `parsed` before on_body_end, perhaps on a worker. An empty body is an empty object. */
void body_parse(struct exchange *exchange);
