/* Whom a job runs as, and the variables that say so. */
#pragma once

#include "common/base/error.h"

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
