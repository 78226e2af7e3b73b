/* The files under /etc that give the sandbox's user a name, and make localhost resolve. */
#pragma once

#include "common/wire/message.h"

#define IDENTITY_FILES 3

extern const char *const identity_files[IDENTITY_FILES];

int identity_write(const char *directory, const struct launch *launch, const char *hostname,
		   struct error *err);
