/* The files from which a program learns its user, its host's name and its number of CPUs. */
#pragma once

#include "common/wire/message.h"

enum identity_file {
	IDENTITY_USERS,
	IDENTITY_GROUPS,
	IDENTITY_HOSTS,
	IDENTITY_HOSTNAME,
	IDENTITY_RESOLVER,
	IDENTITY_GIT,
	IDENTITY_CPUS,
	IDENTITY_FILES
};

/* The first of them are lists of accounts, which an image may have too. */
#define ACCOUNT_LISTS IDENTITY_HOSTS
#define ACCOUNT_LIST_BYTES_MAX (256 * KIB)

#define CPUS_ONLINE "/sys/devices/system/cpu/online"

/* In the sandbox. */
extern const char *const identity_paths[IDENTITY_FILES];

struct identity_facts {
	uint64_t uid, gid, millicpus;
	const char *home, *hostname;
	const struct buffer *accounts; /* the image's ACCOUNT_LISTS lists, or NULL */
};

static inline const char *identity_name(size_t file)
{
	return strrchr(identity_paths[file], '/') + 1;
}

/* Each is written under its name. */
int identity_write_one(const char *directory, enum identity_file file,
		       const struct identity_facts *facts, struct error *err);
int identity_write(const char *directory, const struct identity_facts *facts, struct error *err);
