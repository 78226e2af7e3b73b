/* All that the core may ask of the monitor. */
#pragma once

#include "common/wire/message.h"

/* The link's handler. -1 means that the core broke the protocol. */
int requests_receive(void *owner, const struct msg *msg, struct error *err);

/* Of the monitor's pings, since the core last answered one. */
extern unsigned unanswered_pings;
