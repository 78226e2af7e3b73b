/* Keeps a supervisor running. Sandboxes outlive one; the calls that it had open do not. */
#pragma once

#include "common/base/error.h"

int supervisor_start(struct error *err);

/* Sends it the settings that are its to apply. To be called when any has changed. */
void supervisor_configure(void);

/* Gives it a moment to deliver the last answers, then ends it. */
void supervisor_stop(void);
