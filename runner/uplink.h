/* The runner's one channel, to the broker, on standard input and output. */
#pragma once

#include "common/wire/channel.h"

extern struct channel uplink;

void uplink_send(const struct msg *msg);

/* Tells the broker why, if it can, and exits. Every process in the sandbox ends with PID 1. */
_Noreturn void uplink_abandon(const struct error *err);
