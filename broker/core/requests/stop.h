/* How a server ends: it drains, ends its sandboxes, and leaves when they are gone. */
#pragma once

#include <stdbool.h>

/* Takes no new work, and stops when the last job has ended, or at the deadline. */
void stop_after_drain(void);
void stop_now(void);
bool stop_is_done(void);
