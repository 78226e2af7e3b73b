/* Scoped cleanup for jansson's values. */
#pragma once

#include <jansson.h>

#include "common/base/util.h"

/* The largest integer that every JSON reader holds exactly. In a request it asks for no limit. */
#define JSON_INTEGER_MAX ((INT64_C(1) << 53) - 1)

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))

/* NULL if one is not UTF-8. */
static inline json_t *json_of_strings(struct strings texts)
{
	AUTO_JSON json_t *list = json_array();

	for (size_t i = 0; i < texts.count; i++)
		if (json_array_append_new(list, json_string(texts.items[i])) < 0)
			return NULL;
	return json_incref(list);
}

/* The member's text, or `fallback` if it is absent or not text. */
static inline const char *json_text_or(const json_t *object, const char *key, const char *fallback)
{
	return json_string_value(json_object_get(object, key)) ?: fallback;
}
