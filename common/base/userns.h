/* User namespaces. But for the last, these return -1 with errno set. */
#pragma once

#include "common/base/error.h"

/* For the one that the process has just made. */
int userns_map(pid_t pid, const char *uid_map, const char *gid_map);

/* Returns a new one, which no process is in. */
int userns_create(const char *uid_map, const char *gid_map);

/* An ordinary user keeps their ids in the new one, and has every capability there until an exec. */
int userns_enter_own(void);

/* Says that one could not be made, with the remedy if the host has forbidden it. */
int userns_explain(struct error *err);
