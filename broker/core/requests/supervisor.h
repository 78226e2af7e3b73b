/*
 * The channel to the supervisor. Sandboxes and background jobs outlive one; its other calls do not.
 */
#pragma once

#include "common/wire/message.h"

/* Takes SUPERVISOR, and its socket. */
void supervisor_take(const struct msg *msg, int fd);

/* It takes no client before this. */
void supervisor_open(void);

/* Sends it the settings that are its to apply. To be called when any has changed. */
void supervisor_configure(void);

/* Delivers the last answers, and closes the channel. */
void supervisor_close(enum cancel_cause cause);
