/* Reading an engine's or a cluster's JSON, in which any member may be missing. */
#pragma once

#include "common/base/json.h"

/* Descends through members, as in json_at(pod, "status", "phase"). */
#define json_at(object, ...) json_descend((object), (const char *const[]){ __VA_ARGS__, NULL })
#define text_at(object, ...) (json_string_value(json_at((object), __VA_ARGS__)) ?: "")

static inline const json_t *json_descend(const json_t *object, const char *const *keys)
{
	while (*keys)
		object = json_object_get(object, *keys++);
	return object;
}

/* For "s*" in json_pack(), which leaves out a member that is NULL. */
static inline const char *unless_empty(const char *text)
{
	return text && *text ? text : NULL;
}
