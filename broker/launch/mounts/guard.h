/*
 * Keeps jobs from changing or moving a file that lies within a writable mount. Only what exists can
 * be made read-only. So a missing file that git would obey gets a placeholder, with content that
 * changes nothing, and the last sandbox to need it removes it.
 */
#pragma once

#include <sys/types.h>

#include "common/wire/message.h"

#define AS_DIRECTORY NULL

struct guard {
	const struct launch *launch;
	struct error *err;
};

/* A mount's top is not in it. */
bool is_in_writable_mount(const struct guard *guard, const char *host);

/* Joins the names in `path`. Returns its type, or 0 if there is none. */
mode_t type_of(const char *directory, const char *name, char path[static PATH_MAX]);

/* Lists its covers, if it needs any. `content` is that of its placeholder. */
int protect(const struct guard *guard, const char *directory, const char *name,
	    const char *content);
int protect_real(const struct guard *guard, const char *real, const char *content);

bool is_placeholder(const char *host);
void placeholders_release(void);
