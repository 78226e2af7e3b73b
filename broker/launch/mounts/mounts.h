/* The host's files that a sandbox gets: the profile's mounts, and its space on disk. */
#pragma once

#include "common/wire/message.h"

/* Checks the mounts, and lists their sources and the covers that they need. */
int mounts_check(const struct launch *launch, struct error *err);

/* A driver's release(). */
void mounts_release(const struct launch *launch);
