/* Reads a request's body as a JSON object, within limits that are checked before parsing. */
#pragma once

#include "common/base/json.h"
#include "supervisor/http/exchange.h"

#define JSON_BYTES_MAX (48 * MIB)

/* Accepts the body, unless it declares too much. */
void body_expect_json(struct exchange *exchange);
void body_expect_small_json(struct exchange *exchange);

/* An on_body for such an exchange. */
size_t body_collect(struct exchange *exchange, struct slice bytes);

/* Its digest. */
void body_parse(struct exchange *exchange);

/* From on_body_end. An empty body is an empty object. */
json_t *body_take_json(struct exchange *exchange, struct error *err);
