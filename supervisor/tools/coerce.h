/* A value that a model sent, as the type that was wanted. Each returns a new value, or NULL. */
#pragma once

#include "common/base/json.h"
#include "common/base/util.h"

/* How much more JSON one call may have inside its strings, which the body's limits did not see. */
struct allowance {
	size_t bytes, values;
};

#define ALLOWANCE_AT_START ((struct allowance){ MIB, 10000 })

/* The array or object that a string spells; or else the value itself. */
json_t *coerce_unwrapped(const json_t *value, struct allowance *allowance);

json_t *coerce_number(const json_t *value);
/* Also from "30s" or "2m". A part of a second counts as one. */
json_t *coerce_seconds(const json_t *value);
json_t *coerce_boolean(const json_t *value);
/* From an integer or a boolean too. A fraction has lost its spelling. */
json_t *coerce_text(const json_t *value);
/* The text of a JSON file. */
json_t *coerce_document(const json_t *value);

/* From an array of strings: one on each line, or a command line that has them as its words. */
json_t *coerce_lines(const json_t *array);
json_t *coerce_command(const json_t *array);
