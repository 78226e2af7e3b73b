/* The runner's one channel, to the core. */
#pragma once

#include "common/wire/channel.h"

extern struct channel uplink;

/* The core's first message, which says what the sandbox is to be. It never changes. */
extern struct setup uplink_setup;

/* On standard input and output, unless a `handoff` socket hands over a more direct stream. */
void uplink_open(const char *handoff);

void uplink_send(const struct msg *msg);

/* Tells the core why, if it can, and exits. Every job's processes end with it. */
_Noreturn void uplink_abandon(const struct error *err);
_Noreturn void fatal(const char *format, ...) PRINTF(1, 2);
