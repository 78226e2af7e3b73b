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

/* These take any bytes, so json_check_utf8() must see the finished value. NULL sets nothing. */
void json_set_text(json_t *object, const char *key, const char *text);
json_t *json_list(struct strings texts);

/* The error names the member that holds the bad text, or else `name`. */
int json_check_utf8(const char *name, json_t *value, struct error *err);

/* To standard output. Returns 0. */
int json_print(const json_t *value);
