/* Reading and building JSON objects. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

/* 0 if the member is absent or no integer. */
json_int_t json_int(const json_t *object, const char *key);

bool json_flag(const json_t *object, const char *key);
bool json_text_is(const json_t *object, const char *key, const char *text);

/* 0 sets nothing. */
void json_set_number(json_t *object, const char *key, uint64_t value);

/* Returns the text. One that JSON cannot hold is fatal, and the message starts with `name`. */
const char *require_utf8(const char *name, const char *text);

/* These require UTF-8. NULL sets nothing. */
void json_set_text(json_t *object, const char *key, const char *text);
void json_set_list(json_t *object, const char *key, struct strings texts);

/* To standard output. Returns 0. */
int json_print(const json_t *value);
