/*
 * Standard error may stall, as a terminal or a journal does. So the monitor and the core write to a
 * pipe that never blocks, and a thread copies its lines.
 */
#pragma once

#include "common/base/error.h"

/* The real one, for launchers, which can outlive the monitor. */
extern int logger_stderr;

int logger_start(struct error *err);

/* Gives the last lines a moment, and puts the real one back. */
void logger_stop(void);
