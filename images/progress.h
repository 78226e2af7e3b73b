/* Tells whoever waits how far the work is, and hears when they have had enough. */
#pragma once

#include "common/base/error.h"

/* On a terminal it is one line that changes. With `as_lines`, standard output gets a line now and
 * then. */
void progress_init(bool as_lines);

void progress_show(const char *text);
void progress_clear(void);

/* Waits a moment, or until a child ends. Fails after a signal to stop, and after an hour in all. */
int progress_pause(struct error *err);
