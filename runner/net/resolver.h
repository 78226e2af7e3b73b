/*
 * Answers jobs' lookups on the sandbox's loopback, by UDP and TCP. It asks the core only whether
 * the rules allow a name; nobody looks that up until a job connects.
 */
#pragma once

#include "common/wire/message.h"

/* If it may not have the port, lookups fail as they do with no egress. */
void resolver_start(void);
void resolver_stop(void);
void resolver_watch(void);

/* Takes ALLOWED. */
void resolver_receive(const struct msg *msg);
