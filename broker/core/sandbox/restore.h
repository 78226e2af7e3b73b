/*
 * A new core takes up the sandboxes that the last one saved and that the monitor still has. The
 * rest were still starting, were spares or had one request's job, and they are removed.
 */
#pragma once

#include "common/wire/message.h"

void restore_begin(void);

/* These take each LAUNCHER, and each PUBLISHED that follows it. */
int restore_launcher(const struct msg *launcher, struct error *err);
void restore_port(const struct msg *published);

/* Once the store has listed the workspaces. */
void restore_finish(void);
