/*
 * A new core takes up the sandboxes that the last one saved and that the monitor still has. The
 * rest were still starting, were spares or had one request's job, and they are removed.
 */
#pragma once

#include "common/wire/message.h"

/* Takes each LAUNCHER and PUBLISHED, and READY after the last. */
int restore_take(const struct msg *msg, struct error *err);

/* Once the store has listed the workspaces. */
void restore_finish(void);
