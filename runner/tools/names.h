/* Files' names, as a search shows them. Whoever made a file chose its name. */
#pragma once

#include "common/base/buffer.h"

/*
 * The name itself, or in quotes and with escapes if it could pass for another part of an answer.
 * `name` is shorter than PATH_MAX, and the result lasts until the next call.
 */
const char *name_shown(const char *name);

/* What a search left out for one kind of reason. It names the first few. Zero is an empty one. */
struct omissions {
	size_t count;
	struct buffer names;
};

/* `reason` may be NULL. */
void omissions_add(struct omissions *omissions, const char *name, const char *reason);
/* One line in brackets, if there are any. */
void omissions_print(const struct omissions *omissions, const char *heading);
