/* The jobs and file transfers in progress. */
#pragma once

#include "common/wire/message.h"

/* Takes RUN_JOB, RUN_FILE and what follows them. False for any other message, or one out of turn.
 */
bool calls_receive(const struct msg *msg);

bool calls_are_open(void);

/* Collects ended children. Returns true if it stopped early and should be called again. */
bool calls_reap(void);

/* Once a turn: enforces deadlines, sends what is due, and tells the poller what to wait for. */
void calls_advance(void);
