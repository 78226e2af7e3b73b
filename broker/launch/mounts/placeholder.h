/*
 * Only what exists can be made read-only. So a missing file that git would obey is made, with
 * content that changes nothing, and the last sandbox to need it removes it.
 */
#pragma once

#include "common/wire/message.h"

/*
 * Makes it if it is missing, and holds it. With no `content` it is a directory, which stays. Sets
 * errno.
 */
int placeholder_hold(const char *host, const char *content);

bool is_placeholder(const char *host);

void placeholders_release(void);
