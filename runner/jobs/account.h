/* Whom a job runs as, and the variables that say so. */
#pragma once

#include "common/base/error.h"
#include "common/base/text.h"

/* For all jobs. The image's variables are our own environment. Sets errno. */
int account_init(void);

/* A job may have removed it, unless it is a mount. One that cannot be made keeps no job from
 * running. */
void account_make_home(void);

/*
 * In a child, under a writable root: takes on the image's account of that name or number, with
 * perhaps :GROUP after it. It is then given the job's streams.
 */
int account_enter(const char *user, struct error *err);

/* Whether one is named, and is either required or there. */
bool account_applies(const char *user, bool is_optional);

/* In a transfer, which keeps root's rights: HOME and what it makes are that account's. */
int account_own_files(const char *user, struct error *err);

/* In a child. The number, if the sandbox has no name for it. */
void account_name(unsigned id, bool is_group, char name[static NAME_MAX_LENGTH + 1]);
