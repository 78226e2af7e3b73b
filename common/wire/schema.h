/* The layout of each message, from which codec.c derives both directions. */
#pragma once

#include "common/wire/message.h"

#define STRINGS_MAX 16384

enum field_kind {
	FIELD_NUMBER,
	FIELD_BOOL,
	FIELD_TEXT,
	FIELD_BYTES,
	FIELD_STRINGS
};

struct field {
	const char *name; /* as a client knows it, since it appears in errors */
	enum field_kind kind;
	size_t offset; /* in struct msg */
	uint64_t max;  /* a number's value, a text's length, a list's count */
};

struct schema {
	const char *name;
	const struct field *fields;
	size_t field_count;
};

extern const struct schema schemas[MSG_COUNT];

struct fingerprint {
	char text[16 + 1];
};

/* Of the first so many types. It differs between two builds that would misread each other. */
struct fingerprint schema_fingerprint(size_t type_count);
int schema_check(const char *theirs, size_t type_count, const char *who, struct error *err);

/* What the executables of one server must share; and what its runners must, across restarts. */
#define BUILD_FINGERPRINT (schema_fingerprint(MSG_COUNT).text)
#define LASTING_FINGERPRINT (schema_fingerprint(MSG_LASTING_COUNT).text)
