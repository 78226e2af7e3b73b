/* The files under /etc that give the sandbox's user a name, and make localhost resolve. */
#pragma once

#include "common/wire/message.h"

#define IDENTITY_FILES 3

extern const char *const identity_files[IDENTITY_FILES];

int identity_write(const char *directory, uint64_t uid, uint64_t gid, const char *hostname,
		   struct error *err);

/* Only the last of them. */
int identity_write_hosts(const char *directory, const char *hostname, struct error *err);
