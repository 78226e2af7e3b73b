/* Keeps a supervisor running. Sandboxes outlive one; the calls that it had open do not. */
#pragma once

#include "common/base/error.h"

int supervisor_start(struct error *err);

/* Gives it a moment to deliver the last answers, then ends it. */
void supervisor_stop(void);
